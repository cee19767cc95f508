"""The HTTP side of `/v1/chat/completions`: request limits, disconnects and errors."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from yesman.server.config import ServerConfig
from yesman.server.errors import ApiError, convert_exception
from yesman.server.writer import ResponseWriter

_BODY_TIMEOUT_SECONDS = 30

ChatHandler = Callable[[bytes, ResponseWriter], Awaitable[None]]


class ChatEndpoint:
    """A plain ASGI application, because FastAPI does not cancel a handler whose client has disconnected."""

    def __init__(self, handler: ChatHandler, config: ServerConfig) -> None:
        self._handler = handler
        self._config = config
        self.request_count = 0  # running and queued

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        writer = ResponseWriter(send)
        self.request_count += 1
        try:
            if self.request_count > self._config.max_requests:
                message = f"The server is at its limit of {self._config.max_requests} requests. Retry later."
                raise ApiError(429, message, code="rate_limit_exceeded")
            with suppress(ClientDisconnect):
                content = await self._read_body(Request(scope, receive))
                await _run_until_disconnect(self._handler(content, writer), receive)
        except Exception as error:
            await writer.write_error(convert_exception(error))
        finally:
            self.request_count -= 1

    async def _read_body(self, request: Request) -> bytes:
        content = bytearray()
        try:
            async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
                async for block in request.stream():
                    content += block
                    if len(content) > self._config.max_body_bytes:
                        message = f"The request body exceeds the limit of {self._config.max_body_bytes:,} bytes."
                        raise ApiError(413, message, code="request_too_large")
        except TimeoutError as error:
            raise ApiError(408, f"The request body did not arrive within {_BODY_TIMEOUT_SECONDS} s.") from error
        return bytes(content)


async def _run_until_disconnect(response: Awaitable[None], receive: Receive) -> None:
    """After the body, the next message of `receive` is always the disconnect."""
    response_task = asyncio.ensure_future(response)
    tasks = [response_task, asyncio.ensure_future(receive())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    if not response_task.cancelled():
        response_task.result()
