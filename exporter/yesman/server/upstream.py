"""The HTTP client for an upstream server. Every failure becomes an ApiError."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2

from yesman.server.config import UPSTREAM_API_KEY_VARIABLE, UpstreamConfig
from yesman.server.errors import ApiError
from yesman.server.writer import END_OF_STREAM

_CONNECT_TIMEOUT_SECONDS = 10.0


class UpstreamStatusError(ApiError):
    """An error response of the upstream. If it is in OpenAI's format, the client receives it unchanged."""

    def __init__(self, status_code: int, content: bytes) -> None:
        body = _decode_object(content)
        self._body = body if body and isinstance(body.get("error"), dict) else None
        detail = self._body["error"].get("message") if self._body else content.decode(errors="replace")
        message = f"The upstream answered with status {status_code}: {detail!r:.300}."
        super().__init__(status_code if status_code >= 400 else 502, message, code="upstream_error")

    def to_body(self) -> dict[str, Any]:
        return self._body or super().to_body()


class UpstreamClient:
    """Sends only its own API key, follows no redirect and ignores the environment's proxy settings."""

    def __init__(self, config: UpstreamConfig) -> None:
        self._timeout_seconds = config.timeout_seconds
        authorization = {"authorization": f"Bearer {config.api_key}"} if config.api_key else {}
        self._client = httpx2.AsyncClient(
            base_url=config.url,
            headers={"content-type": "application/json", **authorization},
            timeout=httpx2.Timeout(config.timeout_seconds, connect=_CONNECT_TIMEOUT_SECONDS),
            # No keep-alive, because a request fails if the upstream closes an idle connection as it is reused.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=False,
        )

    async def fetch_models(self) -> dict[str, Any]:
        """Return the body of the upstream's `/models`."""
        async with self._open_response("GET", "models") as response:
            return _parse_object(await response.aread())

    async def fetch_completion(self, content: bytes) -> dict[str, Any]:
        """Send the request body `content`, and return the whole completion."""
        async with self._open_response("POST", "chat/completions", content) as response:
            return _parse_object(await response.aread())

    async def stream_completion(self, content: bytes) -> AsyncGenerator[dict[str, Any]]:
        """Send the request body `content`, and yield its chunks. Closing the generator closes the connection."""
        async with self._open_response("POST", "chat/completions", content) as response:
            async for data in _iter_event_data(response):
                if data == END_OF_STREAM.encode():
                    return
                if (chunk := _parse_object(data)).get("error"):
                    raise UpstreamStatusError(502, data)
                yield chunk
        raise ApiError(502, f"The upstream's stream ended without {END_OF_STREAM}.", code="upstream_disconnected")

    async def aclose(self) -> None:
        """Close all connections."""
        await self._client.aclose()

    @asynccontextmanager
    async def _open_response(self, method: str, path: str, content: bytes = b"") -> AsyncIterator[httpx2.Response]:
        try:
            async with self._client.stream(method, path, content=content) as response:
                if response.status_code in (401, 403):  # the body may quote the key
                    message = f"The upstream answered with status {response.status_code}."
                    raise ApiError(502, f"{message} Check {UPSTREAM_API_KEY_VARIABLE}.", code="upstream_error")
                if response.status_code != 200:
                    raise UpstreamStatusError(response.status_code, await response.aread())
                yield response
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            message = f"Could not connect to the upstream: {str(error) or type(error).__name__}."
            raise ApiError(502, message, code="upstream_unreachable") from error
        except httpx2.TimeoutException as error:
            message = f"The upstream sent nothing for {self._timeout_seconds:g} s (--upstream-timeout)."
            raise ApiError(504, message, code="upstream_timeout") from error
        except httpx2.HTTPError as error:
            message = f"The upstream's response is incomplete ({type(error).__name__})."
            raise ApiError(502, message, code="upstream_disconnected") from error


async def _iter_event_data(response: httpx2.Response) -> AsyncIterator[bytes]:
    """Split at line feeds only, because JSON strings may contain Unicode's other line separators."""
    remainder = b""
    async for block in response.aiter_bytes():
        *lines, remainder = (remainder + block).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                yield line.removeprefix(b"data:").strip()


def _decode_object(content: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(content)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _parse_object(content: bytes) -> dict[str, Any]:
    if (value := _decode_object(content)) is None:
        raise ApiError(502, "The upstream's response is not a JSON object.", code="upstream_error")
    return value
