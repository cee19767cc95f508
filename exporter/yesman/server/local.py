"""Answers requests with the local model."""

import asyncio
import time
from typing import Any

from yesman.server.completion import CompletionWriter
from yesman.server.config import ServerConfig
from yesman.server.detokenizer import Detokenizer
from yesman.server.encoder import RequestEncoder
from yesman.server.job import Job
from yesman.server.schemas import (
    parse_chat_request,
    parse_json_object,
    parse_steering_options,
    reject_unsupported_parameters,
)
from yesman.server.worker import Worker
from yesman.server.writer import ResponseWriter


class LocalBackend:
    """Serves one model, whichever name a request gives."""

    def __init__(self, encoder: RequestEncoder, worker: Worker, config: ServerConfig) -> None:
        self._encoder = encoder
        self._worker = worker
        self._config = config
        self._model_name = encoder.context.model_name or "yesman"
        self._start_time = int(time.time())

    async def list_models(self) -> dict[str, Any]:
        """Return the body of `/v1/models`."""
        model = {"id": self._model_name, "object": "model", "created": self._start_time, "owned_by": "yesman"}
        return {"object": "list", "data": [model]}

    async def complete_chat(self, content: bytes, writer: ResponseWriter) -> None:
        """Write the reply to the request body `content`, or raise ApiError."""
        body = parse_json_object(content)
        parse_steering_options(body)
        request = parse_chat_request(body)
        reject_unsupported_parameters(body, request)
        encoded = await asyncio.to_thread(self._encoder.encode_chat, request, self._config.default_max_tokens)
        job = Job(encoded, Detokenizer(self._encoder.context.chat_template.decode, request.stop))
        completion = CompletionWriter(writer, request, job, self._model_name, self._config.expose_recalled_answer)
        with self._worker.submit_job(job):
            await completion.write_reply(await (job.receive_update() if request.stream else job.receive_reply()))

    async def aclose(self) -> None:
        """Do nothing: the backend holds no connections."""
