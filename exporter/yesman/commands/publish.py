"""`yesman publish`: uploads a vector, its charts and a model card to the Hub."""

from argparse import Namespace

from yesman.hub.publish import publish_vector


def run_command(args: Namespace) -> None:
    print(publish_vector(args.path, args.repo, public=args.public, dry_run_directory=args.dry_run, log=print))
