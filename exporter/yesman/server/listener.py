"""Binds the server's socket, and configures uvicorn."""

import socket

import uvicorn
from starlette.types import ASGIApp

from yesman.errors import InputError
from yesman.server.access import is_loopback_host
from yesman.server.config import API_KEY_VARIABLE

_SHUTDOWN_TIMEOUT_SECONDS = 5
_KEEP_ALIVE_SECONDS = 75  # longer than clients keep a connection, so that none is closed just as it is reused


def bind_socket(host: str, port: int, has_api_key: bool) -> socket.socket:
    """Bind a socket without listening, so that connections are refused while the model loads.

    Args:
        host: The address or host name.
        port: The port, or 0 for any free one.
        has_api_key: Whether requests will be authenticated.

    Returns:
        The socket.

    Raises:
        InputError: If `host` is not loopback and there is no key, or the address cannot be bound.
    """
    if not has_api_key and not is_loopback_host(host):
        raise InputError(f"--host {host!r} is not loopback, so it requires an API key. Set {API_KEY_VARIABLE}.")
    # asyncio disables Nagle's algorithm only if the protocol is explicit.
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(f"Could not bind --host {host} --port {port}: {error.strerror}.") from error
    return listener


def get_base_url(listener: socket.socket) -> str:
    """Return the `base_url` for an OpenAI client."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"


def create_server(app: ASGIApp) -> uvicorn.Server:
    """Create a server without an access log, because a URL can contain a key."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)
