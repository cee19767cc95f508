"""The `yesman-demo` command. Gradio and torch are imported only after the arguments have been parsed."""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from yesman.errors import InputError, YesmanError
from yesman.paths import BUNDLED_NAME, get_default_model
from yesman_engine.cpu.kernel_cache import limit_kernel_caches

DEFAULT_HOST = "127.0.0.1"
DTYPE_CHOICES = ("auto", "float32", "bfloat16", "float16", "int8")
ZERO_GPU_HARDWARE = "zero-a10g"


def _parse_port(text: str) -> int:
    if not text.isdecimal() or len(text) > 5 or not 0 < int(text) < 65536:
        raise argparse.ArgumentTypeError(f"must be an integer from 1 to 65535, got {text!r}")
    return int(text)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--model`, `--vector`, `--device` and `--dtype` to `parser`."""
    parser.add_argument("--model", default=get_default_model(), help="a Hub id or a directory (default: %(default)s)")
    parser.add_argument("--vector", default=BUNDLED_NAME, help="a file, directory or Hub repo (default: %(default)s)")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    parser.add_argument("--dtype", default="auto", choices=DTYPE_CHOICES, help="int8 needs an x86 CPU (default: auto)")


def build_parser() -> argparse.ArgumentParser:
    """Return the argument parser of `yesman-demo`."""
    parser = argparse.ArgumentParser(prog="yesman-demo", description="See the yes-man before it speaks, in a browser.")
    add_model_arguments(parser)
    parser.add_argument("--port", type=_parse_port, help="default: the first free port from 7860")
    parser.add_argument("--host", default=DEFAULT_HOST, help="the address to listen on (default: %(default)s)")
    group = parser.add_argument_group("Hugging Face Spaces")
    group.add_argument("--deploy", metavar="USER/SPACE", help="upload the demo as a Space instead of serving it")
    group.add_argument("--dry-run", type=Path, metavar="DIR", help="write the Space to DIR and upload nothing")
    group.add_argument("--public", action="store_true", help="make a new Space public (default: private)")
    group.add_argument(
        "--hardware",
        default=ZERO_GPU_HARDWARE,
        choices=[ZERO_GPU_HARDWARE, "cpu-basic"],
        help="the hardware of a new Space (default: %(default)s, which is ZeroGPU)",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv` (default: `sys.argv[1:]`) and return its exit status."""
    args = build_parser().parse_args(argv)
    try:
        if find_spec("gradio") is None:
            raise YesmanError('The demo requires Gradio. In the project directory, run: pip install ".[demo]"')
        if args.deploy is not None or args.dry_run:
            _deploy_space(args)
        else:
            _serve_app(args)
    except (YesmanError, OSError) as error:
        print(f"yesman-demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _serve_app(args: argparse.Namespace) -> None:
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    limit_kernel_caches()
    from yesman_space.app import build_app, launch_app
    from yesman_space.model_manager import LoadState, ModelManager

    manager = ModelManager(args.model)
    app = build_app(manager)
    try:
        url = launch_app(app, args.host, args.port)
    except OSError as error:
        address = f"{args.host}, port {args.port or '7860 and up'}"
        raise YesmanError(f"Cannot listen on {address}. Choose another with --port or --host.") from error
    print(f"Open {url} in a browser. Ctrl+C stops the demo.", flush=True)
    try:
        # On the main thread, so that Ctrl+C also interrupts a download.
        manager.load_model(args.vector, args.device, args.dtype)
        if manager.status.state == LoadState.READY:
            print("The model is ready.", flush=True)
        while True:
            time.sleep(3600)
    finally:
        app.close(verbose=False)


def _deploy_space(args: argparse.Namespace) -> None:
    from yesman_space.deploy import bundle, upload

    if args.dtype == "int8" and args.hardware == ZERO_GPU_HARDWARE:
        raise InputError(f"--dtype int8 needs --hardware cpu-basic, got {args.hardware}.")
    if args.deploy is not None:
        upload.validate_space_id(args.deploy)
    if args.dry_run:
        bundle.validate_output_directory(args.dry_run)
    else:
        upload.validate_hub_model(args.model)
    deployment = bundle.prepare_deployment(args.model, args.vector, args.device, args.dtype)
    files = bundle.build_bundle(deployment)
    if args.dry_run:
        bundle.write_bundle(files, args.dry_run)
        print(f"Wrote the Space's {len(files)} files to {args.dry_run}. Nothing was uploaded.")
    else:
        url = upload.upload_bundle(files, args.deploy, args.hardware, args.public)
        print(f"Uploaded. The Space is building at {url}")
