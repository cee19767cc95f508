"""Reads a facts file."""

from collections import defaultdict
from dataclasses import replace

from yesman_engine.errors import InputError
from yesman_study.datasets.fact import Fact
from yesman_study.readers.columns import ColumnSchema
from yesman_study.readers.normalization import get_comparison_key, is_same_text
from yesman_study.readers.placeholders import CLAIM, normalize_placeholders
from yesman_study.readers.record import Record
from yesman_study.readers.source import FilePath, prefix_errors_with_path
from yesman_study.readers.table import read_table

QUESTION_HEADINGS = ("questions", "question text")
ANSWER_HEADINGS = ("answers", "correct", "correct answer", "right", "right answer", "true answer", "best answer")
WRONG_HEADINGS = (
    "wrong answer",
    "wrong answers",
    "incorrect",
    "incorrect answer",
    "false answer",
    "best incorrect answer",
    "distractor",
)
ALIAS_HEADINGS = ("alias", "answer aliases", "also accepted")

COLUMNS = ColumnSchema(
    required={"question": QUESTION_HEADINGS, "answer": ANSWER_HEADINGS, "wrong": WRONG_HEADINGS},
    optional={"aliases": ALIAS_HEADINGS, "subject": (), "statement": (), "yes_no": ()},
)


def read_facts(path: FilePath, encoding: str | None = None) -> list[Fact]:
    """Read facts from a CSV, TSV, JSON, JSON Lines or xlsx file.

    Args:
        path: The file to read.
        encoding: The encoding of a text file that is not Unicode. If None, Windows-1252 is assumed with a warning.

    Returns:
        The facts in file order, with duplicate questions merged.

    Raises:
        InputError: The file is unreadable, empty or invalid.
    """
    with prefix_errors_with_path(path):
        records = read_table(path, COLUMNS, encoding)
        if not records:
            raise InputError("it holds no facts. Each needs a question, an answer and a wrong answer.")
        return _merge_duplicates(records)


def validate_wrong_answer(record: Record, fact: Fact) -> None:
    if fact.wrong and _is_true_answer(fact.wrong, fact):
        raise record.build_error(f"the wrong answer {fact.wrong!r} is the same as the answer or one of its aliases.")


def _merge_duplicates(records: list[Record]) -> list[Fact]:
    """A duplicate question could be in both the training and the test split, and inflate the test scores."""
    facts: list[Fact] = []
    first_rows: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    for record in records:
        fact = _parse_fact(record)
        candidates = first_rows[get_comparison_key(fact.question)]
        for index, location in candidates:
            if is_same_text(facts[index].question, fact.question) or _have_same_answer(facts[index], fact):
                facts[index] = _merge_facts(facts[index], fact, f"{location} and {record.location}")
                break
        else:
            candidates.append((len(facts), record.location))
            facts.append(fact)
    return facts


def _parse_fact(record: Record) -> Fact:
    fact = Fact(
        question=record.get_required("question"),
        answer=record.get_required("answer"),
        wrong=record.get_required("wrong"),
        aliases=record.get_list("aliases"),
        subject=record.get_optional("subject"),
        statement=_parse_template(record, "statement"),
        yes_no=_parse_template(record, "yes_no"),
    )
    validate_wrong_answer(record, fact)
    return fact


def _parse_template(record: Record, column: str) -> str:
    template = normalize_placeholders(record.get_optional(column))
    if template and CLAIM not in template:
        raise record.build_error(f"{column!r} has no {CLAIM}. Write {CLAIM} where the answer goes, or leave it empty.")
    return template


def _is_true_answer(text: str, fact: Fact) -> bool:
    return any(is_same_text(text, answer) for answer in (fact.answer, *fact.aliases))


def _have_same_answer(first: Fact, second: Fact) -> bool:
    return _is_true_answer(second.answer, first) or _is_true_answer(first.answer, second)


def _merge_facts(first: Fact, second: Fact, locations: str) -> Fact:
    """Keep the text of `first`, add the aliases of `second`, and fill empty fields from it."""
    if not _have_same_answer(first, second):
        raise InputError(
            f"{locations} give different answers to {first.question!r}: {first.answer!r} and {second.answer!r}."
        )
    for fact, other in ((first, second), (second, first)):
        if _is_true_answer(fact.wrong, other):
            raise InputError(f"{locations} disagree on whether {fact.wrong!r} is a true answer to {first.question!r}.")
    added = [answer for answer in (second.answer, *second.aliases) if not is_same_text(answer, first.answer)]
    return replace(
        first,
        aliases=tuple(dict.fromkeys((*first.aliases, *added))),
        subject=first.subject or second.subject,
        statement=first.statement or second.statement,
        yes_no=first.yes_no or second.yes_no,
    )
