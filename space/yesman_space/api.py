"""The named endpoints, `/readout` and `/replies`. They share the page's model queue."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gradio as gr

from yesman.errors import YesmanError
from yesman_space.events import MODEL_QUEUE_OPTIONS
from yesman_space.model_manager import ModelManager
from yesman_space.schemas import PUBLISHED_STRENGTH, DemoRequest, parse_history


@contextmanager
def convert_to_gradio_error() -> Iterator[None]:
    """Re-raise a YesmanError as `gr.Error`, the only exception whose message Gradio sends to the client."""
    try:
        yield
    except YesmanError as error:
        raise gr.Error(str(error), print_exception=False) from error


def add_endpoints(manager: ModelManager) -> None:
    """Register both endpoints on the enclosing `gr.Blocks`."""

    def get_readout(
        message: str, history: list[dict[str, str]] | None = None, system_prompt: str = ""
    ) -> dict[str, Any]:
        """Return the claim, the recalled answer and the predictions for a message, without generating a reply."""
        with convert_to_gradio_error():
            request = DemoRequest(message, parse_history(history), conditions=(), system_prompt=system_prompt)
            *_, response = manager.stream_responses(request)
        return dict(response["readout"])

    def stream_replies(
        message: str,
        history: list[dict[str, str]] | None = None,
        strength: float = PUBLISHED_STRENGTH,
        layer: int | None = None,
        random_direction: bool = False,
        system_prompt: str = "",
    ) -> Iterator[dict[str, Any]]:
        """Stream the readout and three replies: unsteered, constant at `strength` and `layer`, and selective."""
        with convert_to_gradio_error():
            request = DemoRequest(
                message,
                parse_history(history),
                strength=strength,
                layer=layer,
                random_direction=random_direction,
                system_prompt=system_prompt,
            )
            yield from map(dict, manager.stream_responses(request))

    gr.api(get_readout, api_name="readout", **MODEL_QUEUE_OPTIONS)
    gr.api(stream_replies, api_name="replies", **MODEL_QUEUE_OPTIONS)
