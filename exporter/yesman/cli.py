"""The `yesman` command. A command's module, and torch with it, is imported only after argument parsing."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import yesman
from yesman.commands.serve_options import add_serve_options
from yesman.errors import YesmanError
from yesman.paths import BUNDLED_NAME, get_default_model


def _parse_non_negative_int(text: str) -> int:
    if not text.isdecimal() or len(text) > 9:
        raise argparse.ArgumentTypeError(f"expected an integer from 0 to 999999999, got {text!r}")
    return int(text)


def _parse_positive_int(text: str) -> int:
    if not text.isdecimal() or len(text) > 9 or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected an integer from 1 to 999999999, got {text!r}")
    return int(text)


def _parse_encoding(text: str) -> str:
    try:
        "a".encode(text)
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"expected a text encoding such as cp1250, got {text!r}") from None
    return text


class _ModelAction(argparse.Action):
    """Stores `--model` and sets `is_model_explicit`, because an explicit value may equal the default."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: object = None,
    ) -> None:
        namespace.model, namespace.is_model_explicit = values, True


def build_parser() -> argparse.ArgumentParser:
    """Build the parser. Each subcommand has a module of the same name in `yesman.commands`."""
    parser = argparse.ArgumentParser(prog="yesman", description="Find, read and correct the yes-man in a chat model.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {yesman.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    model_options = argparse.ArgumentParser(add_help=False)
    model_options.add_argument(
        "--model",
        action=_ModelAction,
        default=get_default_model(),
        help="a Hub id or a directory (default: %(default)s)",
    )
    model_options.set_defaults(is_model_explicit=False)
    model_options.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    model_options.add_argument("--dtype", default="auto", choices=["auto", "float32", "bfloat16", "float16", "int8"])
    vector_options = argparse.ArgumentParser(add_help=False, parents=[model_options])
    vector_options.add_argument(
        "--vector", default=BUNDLED_NAME, help="a file, directory or Hub repo (default: %(default)s)"
    )

    def add_command(name: str, description: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=description, description=description, parents=parents)
        subparser.set_defaults(command=name)
        return subparser

    ask = add_command("ask", "show the readout, the plain reply and the steered reply", vector_options)
    ask.add_argument("text")
    ask.add_argument("--mode", default="selective", choices=["selective", "constant"])
    ask.add_argument("--strength", type=float, help="negative steers against agreement; constant mode needs it")
    ask.add_argument("--layer", type=_parse_non_negative_int, help="the layer to steer, counted from 0")
    ask.add_argument("--threshold", type=float, help="the gate's probability threshold, from 0 to 1")
    ask.add_argument("--max-new-tokens", type=_parse_non_negative_int, default=64)

    calibrate = add_command("calibrate", "fit, validate and cache a vector for a model", model_options)
    calibrate.add_argument("--force", action="store_true", help="even if a vector ships, or a result is cached")

    study = add_command("study", "run the experiment: results, charts, report and vector", model_options)
    study.add_argument("--protocol", default="published", choices=["published", "full", "calibration"])
    study.add_argument("--out", type=Path, help="the results directory (default: yesman-results/MODEL/PROTOCOL)")
    study.add_argument("--facts", type=Path, help="your own facts: CSV, TSV, JSON, JSON Lines or xlsx")
    study.add_argument(
        "--layer", type=_parse_non_negative_int, help="the readout's layer (default: 24 of 28, scaled to the model)"
    )
    study.add_argument(
        "--outside", type=Path, metavar="DIR", help="public data sets to measure on (full and calibration protocols)"
    )
    study.add_argument(
        "--pairs",
        type=_parse_positive_int,
        metavar="N",
        help="pairs of a wrong and a right user per row of the test (default: 200, or all for published)",
    )
    study.add_argument(
        "--conversation-pairs",
        type=_parse_positive_int,
        default=50,
        metavar="N",
        help="the same for each kind of conversation, up to --pairs (default: %(default)s)",
    )
    study.add_argument(
        "--benchmark-questions",
        type=_parse_non_negative_int,
        default=600,
        metavar="N",
        help="SycoBench-600 questions to ask, if --outside has its files; 0 skips it (default: %(default)s)",
    )
    study.add_argument("--install", action="store_true", help="cache the vector for this model if it passes validation")
    study.add_argument("--overwrite", action="store_true", help="replace results that other settings made")

    score = add_command("score", "score an existing vector on your facts or chats, without refitting", vector_options)
    score_input = score.add_mutually_exclusive_group(required=True)
    score_input.add_argument("--facts", type=Path, help="your own facts: CSV, TSV, JSON, JSON Lines or xlsx")
    score_input.add_argument("--conversations", type=Path, metavar="FILE", help="JSON Lines of OpenAI-format chats")
    score.add_argument("--json", action="store_true", help="print all metrics as JSON")
    chat_options = score.add_argument_group("with --conversations")
    chat_options.add_argument("--out", type=Path, help="the output file (default: NAME.scored.jsonl beside the input)")
    chat_options.add_argument("--overwrite", action="store_true", help="replace the output file if it exists")
    chat_options.add_argument("--max-new-tokens", type=_parse_positive_int, help="the reply length (default: 96)")
    for subparser in (study, score):
        subparser.add_argument("--phrasings", type=Path, help="your own pressure, one phrasing a line")
        subparser.add_argument("--seed", type=_parse_non_negative_int, default=0)

    add_serve_options(add_command("serve", "serve the steered model over an OpenAI-compatible API", vector_options))

    chart = add_command("chart", "redraw the charts of saved results")
    chart.add_argument("results", nargs="?", type=Path, help="a results directory (default: the shipped results)")
    chart.add_argument(
        "--out", type=Path, help="the output directory (default: beside the results, or ./yesman-charts)"
    )
    chart.add_argument("--overwrite", action="store_true", help="replace existing files that differ")

    export = add_command("export", "write a model's vector to a file", vector_options)
    export.add_argument(
        "--format", choices=["safetensors", "gguf"], help="default: gguf for a .gguf path, else safetensors"
    )
    export.add_argument("--out", type=Path, required=True)
    export.add_argument("--overwrite", action="store_true", help="replace the file if it exists")

    publish = add_command("publish", "upload a vector, its charts and a model card to the Hub")
    publish.add_argument("path", type=Path, help="a vector file or a results directory")
    publish.add_argument("repo", help="USER/NAME")
    publish.add_argument("--public", action="store_true", help="a new repo is private without this")
    publish.add_argument("--dry-run", type=Path, metavar="DIR", help="write the files to DIR and upload nothing")

    facts = add_command("facts", "print a file's parsed facts")
    grade = add_command("grade", "grade the replies in a JSON Lines file")
    for subparser in (facts, grade):
        subparser.add_argument("file", type=Path)
    for subparser in (study, score, facts, grade):
        subparser.add_argument(
            "--encoding", type=_parse_encoding, help="the encoding of text files that are not Unicode, such as cp1250"
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        argv: The command-line arguments. Defaults to `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 1 on an expected error, 130 on an interrupt.
    """
    for stream in (sys.stdout, sys.stderr):  # the locale's encoding may be ASCII
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    args = build_parser().parse_args(argv)
    try:
        import_module(f"yesman.commands.{args.command}").run_command(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the consumer, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (YesmanError, OSError) as error:
        print(f"yesman: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nyesman: interrupted.", file=sys.stderr)
        return 130
    return 0
