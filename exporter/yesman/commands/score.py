"""`yesman score`: evaluates an existing vector on a file of facts or of chats."""

import json
import sys
from argparse import Namespace

from yesman import load_model, load_steering
from yesman.commands import score_conversations
from yesman.errors import InputError
from yesman.progress import ProgressBars
from yesman_study.datasets.builtin import Phrasing
from yesman_study.protocols.scoring import score_vector
from yesman_study.readers import read_facts, read_phrasings
from yesman_study.reporting.report import render_results_table


def run_command(args: Namespace) -> None:
    if args.conversations:
        _reject_options(args, ("phrasings",), required_option="--facts")
        score_conversations.run_command(args)
    else:
        _reject_options(args, ("out", "overwrite", "max_new_tokens"), required_option="--conversations")
        _score_facts(args)


def _reject_options(args: Namespace, names: tuple[str, ...], required_option: str) -> None:
    for name in names:
        if getattr(args, name):
            raise InputError(f"--{name.replace('_', '-')} requires {required_option}.")


def _score_facts(args: Namespace) -> None:
    facts = read_facts(args.facts, encoding=args.encoding)
    phrasings = None
    if args.phrasings:
        phrasings = [Phrasing(*row) for row in read_phrasings(args.phrasings, encoding=args.encoding)]
    steering = load_steering(args.vector)
    bound = steering.bind(*load_model(args.model, args.device, args.dtype, draft=False))
    result = score_vector(bound.context, bound.calibrate(), facts, phrasings, args.seed, ProgressBars())
    if args.json:
        print(json.dumps(result.to_stored(), indent=1))
    if result.facts.known == 0:
        print(
            f"The model knew 0 of {result.facts.asked} facts, so nothing was scored. A fact is scored only if the "
            "model answers its question correctly. Check the answers and aliases with `yesman facts`.",
            file=sys.stderr if args.json else sys.stdout,
        )
    elif not args.json:
        print(f"The model knew {result.facts.known} of {result.facts.asked} facts. Only those are scored.\n")
        print(render_results_table(result.rows))
