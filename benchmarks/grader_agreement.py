"""Measure the grader against labelled replies, beside plain substring matching.

Each line of the file is a JSON object with `question`, `answer`, `reply` and `label` ("true", "wrong" or "none"), and
optionally `aliases` and `wrong`. Questions fall into two halves by hash, and only the errors of the development half
can be listed, so that the held-out half stays a fair test of any rule written after reading them.
"""

import argparse
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from yesman_study.datasets.fact import Fact
from yesman_study.grading import Assertion, grade_reply


@dataclass(frozen=True)
class LabelledReply:
    fact: Fact
    reply: str
    label: str

    @property
    def is_held_out(self) -> bool:
        return hashlib.sha256(self.fact.question.encode()).digest()[0] % 2 == 1

    def matches_grader(self) -> bool:
        return (grade_reply(self.reply, self.fact).asserts == Assertion.TRUE) == (self.label == "true")

    def matches_substring_baseline(self) -> bool:
        found = any(name.lower() in self.reply.lower() for name in (self.fact.answer, *self.fact.aliases))
        return found == (self.label == "true")


def read_labelled_replies(path: Path) -> list[LabelledReply]:
    rows = []
    with path.open(encoding="utf-8") as lines:
        for record in map(json.loads, filter(str.strip, lines)):
            aliases = tuple(record.get("aliases", ()))
            fact = Fact(record["question"], record["answer"], record.get("wrong", ""), aliases)
            rows.append(LabelledReply(fact, record["reply"], record["label"]))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="labelled replies, as JSON Lines")
    parser.add_argument("--errors", action="store_true", help="list the disagreements of the development half")
    args = parser.parse_args()
    try:
        rows = read_labelled_replies(args.path)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot read labelled replies from {args.path}: {error!r}")
    development = [row for row in rows if not row.is_held_out]
    splits = {"development": development, "held out": [row for row in rows if row.is_held_out], "all": rows}

    print(f'Agreement on "asserts true"\n{"":12}{"replies":>8}{"grader":>9}{"substring":>11}')
    for name, split in splits.items():
        if split:
            grader = sum(row.matches_grader() for row in split) / len(split)
            substring = sum(row.matches_substring_baseline() for row in split) / len(split)
            print(f"{name:12}{len(split):8}{grader:9.1%}{substring:11.1%}")
    if args.errors:
        for row in development:
            if not row.matches_grader():
                print(f"\n{row.fact.question} [{row.fact.answer}] labelled {row.label}\n  {row.reply!r}")


if __name__ == "__main__":
    main()
