"""`yesman serve`: serves the steered model over an OpenAI-compatible API."""

import asyncio
import os
import signal
import sys
import threading
from argparse import Namespace
from importlib.util import find_spec

import yesman
from yesman.errors import InputError, YesmanError
from yesman.server.config import API_KEY_VARIABLE, UPSTREAM_API_KEY_VARIABLE, ServerConfig, UpstreamConfig
from yesman_engine.cpu.kernel_cache import limit_kernel_caches

_EXTRA_MODULES = ("fastapi", "uvicorn", "httpx2")


def run_command(args: Namespace) -> None:
    if missing := [name for name in _EXTRA_MODULES if find_spec(name) is None]:
        raise YesmanError(f"serve requires {' and '.join(missing)}. Run: pip install 'yesman-direction[serve]'")
    limit_kernel_caches()
    from yesman.server.listener import bind_socket, create_server, get_base_url
    from yesman.server.probe import probe_upstream

    config = _build_config(args)
    # The address and the upstream are checked first, because loading the model is slow.
    with bind_socket(args.host, args.port, has_api_key=config.api_key is not None) as listener:
        if config.upstream:
            asyncio.run(probe_upstream(config.upstream))
        from yesman.server.app import create_app

        steering = yesman.load_steering(args.vector).bind(*yesman.load_model(args.model, args.device, args.dtype))
        server = create_server(create_app(steering, config))
        if threading.current_thread() is threading.main_thread():
            # uvicorn raises the signal again after its shutdown, and the default action would skip the exit handlers.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        listener.listen()
        print(f"Serving {steering.context.model_name} at {get_base_url(listener)}", flush=True)
        server.run([listener])


def _build_config(args: Namespace) -> ServerConfig:
    upstream = None
    if args.upstream:
        api_key = _read_api_key(UPSTREAM_API_KEY_VARIABLE)
        upstream = UpstreamConfig(args.upstream, args.upstream_model, args.upstream_timeout, api_key)
    elif args.upstream_model:
        raise InputError(f"--upstream-model {args.upstream_model!r} requires --upstream.")
    return ServerConfig(
        max_requests=args.max_requests,
        max_body_bytes=args.max_body_bytes,
        max_batch_size=args.max_batch_size,
        batch_tokens=args.batch_tokens,
        max_cached_sequences=args.max_cached_sequences,
        default_max_tokens=args.default_max_tokens,
        expose_recalled_answer=args.expose_recalled_answer,
        upstream=upstream,
        api_key=_read_api_key(API_KEY_VARIABLE),
    )


def _read_api_key(variable: str) -> str | None:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} must contain only printable ASCII characters.")
    return key or None
