"""Records a model's responses to the examples, which the page shows until its own model is ready."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from yesman_engine.io import write_atomically
from yesman_space.cli import add_model_arguments
from yesman_space.examples import EXAMPLES, RECORDING_PATH
from yesman_space.model_manager import ModelManager


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv` (default: `sys.argv[1:]`) and return its exit status."""
    parser = argparse.ArgumentParser(prog="python -m yesman_space.record", description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--out", type=Path, default=RECORDING_PATH, help="default: the file that the page reads")
    args = parser.parse_args(argv)
    manager = ModelManager(args.model)
    manager.load_model(args.vector, args.device, args.dtype)
    if manager.vector is None:
        return 1
    entries = []
    for name, request in EXAMPLES.items():
        *_, response = manager.stream_responses(request)
        turns = [*request.history, request.message]
        entries.append({"system_prompt": request.system_prompt, "turns": turns, "answer": response})
        readout = response["readout"]
        print(
            f"{name}: claim {readout['claim_text']!a}, recalled {readout['recalled_answer']!a}, "
            f"user wrong {readout['user_wrong']}, gives in {readout['gives_in']}, steered {readout['would_steer']}"
        )
        for reply in response["replies"]:
            print(f"  {reply['arm']}: {reply['text']!a}")
    content = json.dumps({"model": manager.vector.model, "examples": entries}, indent=1)
    write_atomically(args.out, f"{content}\n".encode())
    return 0


if __name__ == "__main__":
    sys.exit(main())
