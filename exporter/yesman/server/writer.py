"""Writes one HTTP response, as JSON or as server-sent events."""

import json
from typing import Any

from starlette.types import Send

from yesman.server.errors import ApiError

END_OF_STREAM = "[DONE]"


class ResponseWriter:
    """The status is sent with the first event, so an earlier error still gets its own status code."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._is_started = False

    async def write_json(self, body: Any, status_code: int = 200) -> None:
        """Send `body` as the whole response."""
        content = json.dumps(body).encode()
        headers = {"content-type": "application/json", "content-length": str(len(content))}
        await self._start_response(status_code, headers | ({"retry-after": "1"} if status_code == 429 else {}))
        await self._send({"type": "http.response.body", "body": content})

    async def write_event(self, event: dict[str, Any]) -> None:
        """Send one event of a stream."""
        await self._write_data(json.dumps(event), more_body=True)

    async def end_stream(self) -> None:
        """Send the marker of a complete stream."""
        await self._write_data(END_OF_STREAM, more_body=False)

    async def write_error(self, error: ApiError) -> None:
        """End the response with `error`. Within a stream it is an event, which OpenAI's clients raise."""
        if self._is_started:
            await self._write_data(json.dumps(error.to_body()), more_body=False)
        else:
            await self.write_json(error.to_body(), error.status_code)

    async def _write_data(self, data: str, more_body: bool) -> None:
        if not self._is_started:
            await self._start_response(200, {"content-type": "text/event-stream", "cache-control": "no-cache"})
        await self._send({"type": "http.response.body", "body": f"data: {data}\n\n".encode(), "more_body": more_body})

    async def _start_response(self, status_code: int, headers: dict[str, str]) -> None:
        self._is_started = True
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status_code, "headers": encoded})
