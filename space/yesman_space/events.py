"""Options for Gradio event listeners. All sessions and API clients share one queue for the model."""

from typing import Any

MAX_QUEUE_SIZE = 16
# Gradio limits concurrency per listener, unless the listeners share an id.
MODEL_QUEUE_OPTIONS: dict[str, Any] = {"concurrency_id": "model", "concurrency_limit": 1}
PAGE_EVENT_OPTIONS: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}
# For events that do not use the model, and so must not wait for it.
UNQUEUED_EVENT_OPTIONS: dict[str, Any] = PAGE_EVENT_OPTIONS | {"queue": False}
