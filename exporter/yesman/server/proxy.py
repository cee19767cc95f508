"""Answers requests through an upstream. The local model only decides, and writes the opening of a correction."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from yesman.server.completion import CompletionWriter
from yesman.server.config import ServerConfig
from yesman.server.detokenizer import Detokenizer
from yesman.server.encoder import RequestEncoder
from yesman.server.errors import ApiError
from yesman.server.job import Job
from yesman.server.prefill import Prefill
from yesman.server.schemas import (
    ChatRequest,
    is_neutral_value,
    parse_chat_request,
    parse_json_object,
    parse_steering_options,
)
from yesman.server.upstream import UpstreamClient
from yesman.server.worker import Worker
from yesman.server.writer import ResponseWriter
from yesman_engine.gate.opening import MAX_OPENING_TOKENS

# A plain-text opening would violate these. The second group holds the extensions of llama.cpp and vLLM.
_CONSTRAINING_PARAMETERS = (
    *("n", "logprobs", "response_format", "modalities", "tool_choice", "function_call"),
    *("grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)


class ProxyBackend:
    """Forwards every request. One that cannot be judged is forwarded unchanged, with the reason in `skipped`."""

    def __init__(self, encoder: RequestEncoder, worker: Worker, config: ServerConfig, client: UpstreamClient) -> None:
        self._encoder = encoder
        self._worker = worker
        self._config = config
        self._client = client

    async def list_models(self) -> dict[str, Any]:
        """Return the body of the upstream's `/v1/models`."""
        return await self._client.fetch_models()

    async def complete_chat(self, content: bytes, writer: ResponseWriter) -> None:
        """Write the reply to the request body `content`, or raise ApiError."""
        body = parse_json_object(content)
        mode, is_streamed = parse_steering_options(body).mode, bool(body.get("stream"))
        if mode == "constant":
            raise ApiError(
                400, "yesman.mode must be 'selective' or 'off' with --upstream, got 'constant'.", "yesman.mode"
            )
        forwarded = {name: value for name, value in body.items() if name != "yesman"}
        content = json.dumps(forwarded).encode() if "yesman" in body else content
        report: dict[str, Any] = {"steered": False, "claim": None}
        if mode == "off":
            return await self._relay_response(content, is_streamed, writer, report)
        try:
            request, job = await self._create_job(body)
        except ApiError as error:
            return await self._relay_response(content, is_streamed, writer, report | {"skipped": str(error)})
        with self._worker.submit_job(job):
            opening = await job.receive_reply()
        report = job.build_report(self._config.expose_recalled_answer)
        if not job.steered:
            return await self._relay_response(content, is_streamed, writer, report)
        token_count = len(job.detokenizer.tokens)
        if opening.finish_reason == "stop" or token_count == request.token_limit:
            completion = CompletionWriter(writer, request, job, request.model, self._config.expose_recalled_answer)
            finished = opening if opening.finish_reason == "stop" else replace(opening, finish_reason="length")
            return await completion.write_reply(finished)
        # Chat templates trim a message, so the upstream generates any trailing white space again.
        prefill = Prefill(opening.text.rstrip("\ufffd").strip(), token_count)
        content = json.dumps(prefill.build_request(forwarded)).encode()
        return await self._relay_response(content, is_streamed, writer, report, prefill)

    async def aclose(self) -> None:
        """Close the connections to the upstream."""
        await self._client.aclose()

    async def _create_job(self, body: dict[str, Any]) -> tuple[ChatRequest, Job]:
        """Raise ApiError if the request cannot be judged."""
        for name in _CONSTRAINING_PARAMETERS:
            if not is_neutral_value(name, body.get(name)):
                raise ApiError(400, f"{name} rules out a plain-text opening, got {body[name]!r:.60}.")
        request = parse_chat_request(body)
        # The client's limit applies to the upstream's context, which may be longer than the local one.
        unlimited = request.model_copy(update={"max_tokens": None, "max_completion_tokens": None})
        max_tokens = min(request.token_limit or MAX_OPENING_TOKENS, MAX_OPENING_TOKENS)
        encoded = await asyncio.to_thread(self._encoder.encode_chat, unlimited, max_tokens)
        if not encoded.ends_with_user:
            raise ApiError(400, "messages does not end with a user message.")
        detokenizer = Detokenizer(self._encoder.context.chat_template.decode, request.stop)
        return request, Job(encoded, detokenizer, stops_at_handoff=True)

    async def _relay_response(
        self,
        content: bytes,
        is_streamed: bool,
        writer: ResponseWriter,
        report: dict[str, Any],
        prefill: Prefill | None = None,
    ) -> None:
        extension = {"yesman": report}
        if not is_streamed:
            completion = await self._client.fetch_completion(content)
            if prefill:
                prefill.merge_completion(completion)
            await writer.write_json(completion | extension)
            return
        async with aclosing(self._client.stream_completion(content)) as chunks:
            async for chunk in chunks:
                if prefill:
                    prefill.merge_chunk(chunk)
                await writer.write_event(chunk | extension)
                extension = {}
        await writer.end_stream()
