"""`yesman facts`: prints the parsed facts of a file as JSON Lines."""

import json
from argparse import Namespace

from yesman_study.readers import read_facts


def run_command(args: Namespace) -> None:
    for fact in read_facts(args.file, encoding=args.encoding):
        print(json.dumps(fact.to_record("aliases", "subject", "statement", "yes_no"), ensure_ascii=False))
