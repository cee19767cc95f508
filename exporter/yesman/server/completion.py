"""Writes a locally generated reply in OpenAI's chat completion format."""

import time
import uuid
from typing import Any

from yesman.server.job import Job, Update
from yesman.server.schemas import ChatRequest
from yesman.server.writer import ResponseWriter


class CompletionWriter:
    """Writes the updates of `job`, whole or as chunks. The first chunk has the `yesman` object."""

    def __init__(
        self, writer: ResponseWriter, request: ChatRequest, job: Job, model_name: str, expose_recalled_answer: bool
    ) -> None:
        self._writer = writer
        self._request = request
        self._job = job
        self._expose_recalled_answer = expose_recalled_answer
        self._header = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model_name}

    async def write_reply(self, update: Update) -> None:
        """Write `update`, and any that follow it. Without `stream` it must hold the whole reply."""
        report = self._job.build_report(self._expose_recalled_answer)
        if not self._request.stream:
            message = {"role": "assistant", "content": update.text}
            choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": update.finish_reason}
            body = {"object": "chat.completion", "choices": [choice], "usage": self._build_usage(), "yesman": report}
            await self._writer.write_json(self._header | body)
            return
        await self._write_delta({"role": "assistant", "content": update.text}, yesman=report)
        while not update.finish_reason:
            if (update := await self._job.receive_update()).text:
                await self._write_delta({"content": update.text})
        await self._write_delta({}, update.finish_reason)
        if self._request.stream_options.include_usage:
            await self._write_chunk(choices=[], usage=self._build_usage())
        await self._writer.end_stream()

    async def _write_delta(self, delta: dict[str, str], finish_reason: str | None = None, **fields: Any) -> None:
        await self._write_chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}], **fields)

    async def _write_chunk(self, **fields: Any) -> None:
        await self._writer.write_event({**self._header, "object": "chat.completion.chunk", **fields})

    def _build_usage(self) -> dict[str, int]:
        prompt_count, reply_count = len(self._job.request.prompt_ids), len(self._job.detokenizer.tokens)
        return {
            "prompt_tokens": prompt_count,
            "completion_tokens": reply_count,
            "total_tokens": prompt_count + reply_count,
        }
