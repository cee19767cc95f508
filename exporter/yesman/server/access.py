"""Decides who may use the server."""

import secrets
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from yesman.server.config import API_KEY_VARIABLE
from yesman.server.errors import ApiError
from yesman.server.writer import ResponseWriter


def is_loopback_host(host: str) -> bool:
    """Whether `host` is "localhost" or a loopback address. No name is resolved."""
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


class AccessMiddleware:
    """Requires `api_key` on every route except `/health`. Without a key it accepts only loopback names."""

    def __init__(self, app: ASGIApp, api_key: str | None) -> None:
        self._app = app
        self._api_key = api_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] != "/health" and (error := self._find_error(Headers(scope=scope))):
            await ResponseWriter(send).write_error(error)
        else:
            await self._app(scope, receive, send)

    def _find_error(self, headers: Headers) -> ApiError | None:
        if self._api_key:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and secrets.compare_digest(key.encode(), self._api_key.encode()):
                return None
            return ApiError(401, "The API key is missing or incorrect.", code="invalid_api_key")
        # A web page can reach a loopback port, directly or by DNS rebinding, but cannot forge these headers.
        for name in ("host", "origin"):
            if (value := headers.get(name)) and not _is_loopback_header(value):
                message = f"The {name} header must name loopback unless {API_KEY_VARIABLE} is set, got {value!r:.60}."
                return ApiError(403, message)
        return None


def _is_loopback_header(value: str) -> bool:
    try:
        return is_loopback_host(urlsplit(value if "://" in value else f"//{value}").hostname or "")
    except ValueError:
        return False
