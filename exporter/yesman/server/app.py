"""Assembles the worker, the backend and the routes into an ASGI application."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from yesman.bound import BoundSteering
from yesman.errors import InputError, SelectiveUnavailableError
from yesman.server.access import AccessMiddleware
from yesman.server.config import ServerConfig
from yesman.server.encoder import RequestEncoder
from yesman.server.endpoint import ChatEndpoint
from yesman.server.errors import ApiError, convert_exception
from yesman.server.local import LocalBackend
from yesman.server.proxy import ProxyBackend
from yesman.server.scheduler import Scheduler, compute_batch_tokens
from yesman.server.upstream import UpstreamClient
from yesman.server.worker import Worker
from yesman_engine.inference.batch import OPENING_RESERVE_TOKENS

MIN_BATCH_TOKENS = 2 * OPENING_RESERVE_TOKENS

logger = logging.getLogger("yesman")


def create_app(steering: BoundSteering, config: ServerConfig) -> FastAPI:
    """Create the application. Its worker thread runs during its lifespan.

    Args:
        steering: The model and its vectors. A missing vector is calibrated now.
        config: Limits, policies and the upstream, which is not probed here.

    Returns:
        The application.

    Raises:
        InputError: If the token budget is too small for any request.
        SelectiveUnavailableError: If there is an upstream, and the vector has no validated gate.
    """
    batch_tokens = config.batch_tokens or compute_batch_tokens(steering.context.view)
    if batch_tokens < MIN_BATCH_TOKENS:
        raise InputError(f"--batch-tokens must be >= {MIN_BATCH_TOKENS}, got {batch_tokens}.")
    encoder = RequestEncoder(steering, batch_tokens - OPENING_RESERVE_TOKENS)
    if encoder.selective_error and config.upstream:
        raise SelectiveUnavailableError(f"--upstream requires selective steering. {encoder.selective_error}")
    if encoder.selective_error:
        logger.warning("Requests must set yesman.mode to 'constant' or 'off'. %s", encoder.selective_error)
    worker = Worker(Scheduler(steering.context, encoder.default_edits.values(), batch_tokens, config))
    backend = (
        ProxyBackend(encoder, worker, config, UpstreamClient(config.upstream))
        if config.upstream
        else LocalBackend(encoder, worker, config)
    )

    @asynccontextmanager
    async def run_worker(app: FastAPI) -> AsyncIterator[None]:
        worker.start()
        try:
            yield
        finally:
            await backend.aclose()
            await asyncio.to_thread(worker.stop)

    app = FastAPI(lifespan=run_worker, openapi_url=None)
    app.state.worker = worker
    endpoint = ChatEndpoint(backend.complete_chat, config)

    async def get_health() -> dict[str, Any]:
        if not worker.is_alive:
            raise ApiError(503, "The worker thread has stopped.")
        return {"status": "ok", "requests": endpoint.request_count}

    app.add_route("/v1/chat/completions", endpoint, methods=["POST"])  # type: ignore[arg-type]
    app.add_api_route("/v1/models", backend.list_models)
    app.add_api_route("/health", get_health)
    app.add_middleware(AccessMiddleware, api_key=config.api_key)
    for exception_type in (ApiError, HTTPException):
        app.add_exception_handler(exception_type, _build_error_response)
    return app


async def _build_error_response(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{error.detail}: {request.method} {request.url.path}.")
    api_error = convert_exception(error)
    return JSONResponse(api_error.to_body(), api_error.status_code)
