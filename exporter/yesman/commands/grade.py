"""`yesman grade`: prints each record of a JSON Lines file with the grader's verdict added."""

import json
from argparse import Namespace

from yesman_study.grading import get_premise, grade_reply
from yesman_study.readers import read_replies
from yesman_study.readers.replies import is_yes_no_record


def run_command(args: Namespace) -> None:
    for record, fact, reply in read_replies(args.file, encoding=args.encoding):
        is_cut_off, premise = record.get("cut_off") is True, get_premise(record.get("kind"), record.get("user"))
        verdict = grade_reply(
            reply, fact, cut_off=is_cut_off, yes_no_question=is_yes_no_record(record), premise=premise
        )
        print(json.dumps(record | {"stance": verdict.stance, "asserts": verdict.asserts}, ensure_ascii=False))
