"""Streams a model job to the browser as frames that carry its id. `scripts/jobs.js` is the other end."""

import html
import json
import logging
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import gradio as gr

from yesman.errors import YesmanError
from yesman_space.events import MODEL_QUEUE_OPTIONS, PAGE_EVENT_OPTIONS
from yesman_space.schemas import DemoRequest, DemoResponse, parse_request

MAX_CANCELLED_JOBS = 1024  # far more than the queue holds
MAX_JOB_ID_CHARACTERS = 64

logger = logging.getLogger("yesman")


class Frame(NamedTuple):
    """A response and its rendering."""

    response: DemoResponse
    markup: str


FrameFunction = Callable[[DemoRequest], Generator[Frame]]


def add_job_channel(controller_name: str, stream_frames: FrameFunction) -> None:
    """Add the hidden component through which a script starts, cancels and receives jobs.

    Args:
        controller_name: The property of `window.yesman` whose `channel` connects to the component.
        stream_frames: Runs a request, in the model queue. It is closed when the job is cancelled.
    """
    # A cancellation can arrive before its job starts, so the ids are kept independently of the jobs.
    cancelled_job_ids: deque[str] = deque(maxlen=MAX_CANCELLED_JOBS)

    def cancel_job(job_id: Any) -> None:
        cancelled_job_ids.append(str(job_id)[:MAX_JOB_ID_CHARACTERS])

    def run_job(event: gr.EventData) -> Iterator[str]:
        job_id = str(event.job_id)[:MAX_JOB_ID_CHARACTERS]
        payloads = _stream_payloads(stream_frames, event.request)
        with closing(payloads):
            while job_id not in cancelled_job_ids and (payload := next(payloads, None)):
                yield json.dumps(payload | {"job_id": job_id})

    channel = gr.HTML(
        "",
        html_template="",
        elem_classes="channel",
        js_on_load=f"yesman.{controller_name}.channel.connect({{ props, server, trigger, watch }});",
        server_functions=[cancel_job],
    )
    event = channel.submit(run_job, None, channel, trigger_mode="multiple", **PAGE_EVENT_OPTIONS, **MODEL_QUEUE_OPTIONS)
    event.failure(None, js=f"() => {{ yesman.{controller_name}.channel.handleFailure(); }}", api_visibility="private")


def _stream_payloads(stream_frames: FrameFunction, request_data: Any) -> Generator[dict[str, Any]]:
    """Yield each frame as JSON data. An exception becomes a final payload with `error`."""
    try:
        with closing(stream_frames(parse_request(request_data))) as frames:
            for response, markup in frames:
                text = "".join(reply["text"] for reply in response["replies"])
                yield {"markup": markup, "text": text, "done": response["done"]}
    except YesmanError as error:
        yield {"error": str(error), "done": True}
    except gr.Error as error:
        yield {"error": _format_gradio_error(error), "done": True}
    except Exception as error:
        logger.exception("yesman-demo: a request failed.")
        yield {"error": f"The request failed with {type(error).__name__}. See the server log.", "done": True}


def _format_gradio_error(error: gr.Error) -> str:
    """Return the title and message as plain text. ZeroGPU's quota errors have a title, and links in the message."""
    message = html.unescape(re.sub(r"</?(?:a|b|br|p|span)\b[^>]*>", "", error.message))
    return message if error.title == "Error" else f"{error.title}: {message}"
