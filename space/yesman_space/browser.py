"""Connects Gradio components to the scripts in `scripts/`, which hold the state of the two live tabs."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import gradio as gr

from yesman_space.events import MAX_QUEUE_SIZE
from yesman_space.examples import EXAMPLES
from yesman_space.schemas import EMPTY_MESSAGE_ERROR, DemoCondition
from yesman_space.views.replies import CURSOR_MARKUP, render_empty_comparison

SCRIPTS_DIRECTORY = Path(__file__).parent / "scripts"
SCRIPT_NAMES = ("views", "status", "jobs", "compare", "chat", "evidence")  # in dependency order; they share one scope
MESSAGES = {
    "empty": EMPTY_MESSAGE_ERROR,
    "pending": "Reading your message. If others asked first, you are in the queue.",
    "queueFull": f"The model could not take this. The queue may be full ({MAX_QUEUE_SIZE} waiting): try again soon.",
    "disconnected": "Disconnected: the server does not respond. The page keeps trying to reconnect.",
    "chatPlaceholder": (
        "Ask a factual question, then insist on a wrong answer. Switch the steering between turns to see what changes."
    ),
}


def render_script() -> str:
    """Return the `<script>` element that defines `window.yesman`."""
    config = {
        "examples": {name: asdict(request) for name, request in EXAMPLES.items()},
        "conditions": list(DemoCondition),
        "defaultCondition": DemoCondition.SELECTIVE,
        "cursorMarkup": CURSOR_MARKUP,
        "emptyComparisonMarkup": render_empty_comparison(),
        "messages": MESSAGES,
    }
    serialized_config = json.dumps(config).replace("<", "\\u003c")
    source = "\n".join((SCRIPTS_DIRECTORY / f"{name}.js").read_text(encoding="utf-8") for name in SCRIPT_NAMES)
    exports = "{ mountView, statusMonitor, compare, chat }"
    return f"<script>window.yesman ??= ((config) => {{\n{source}\nreturn {exports};\n}})({serialized_config});</script>"


def create_view(name: str, markup: str = "") -> gr.HTML:
    """Create the component with the element id `name` that `setView(name, ...)` writes to."""
    return gr.HTML(markup, elem_id=name, js_on_load=f"yesman.mountView({json.dumps(name)}, {{ props, watch }});")


def add_script_listener(triggers: Sequence[Any], method: str, inputs: Sequence[Any] = (), *arguments: str) -> None:
    """On each trigger, call `yesman.<method>` in the browser with `arguments` and then the values of `inputs`."""
    prefix = "".join(f"{json.dumps(argument)}, " for argument in arguments)
    script = f"(...values) => {{ yesman.{method}({prefix}...values); }}"
    gr.on(triggers, None, list(inputs), js=script, trigger_mode="multiple", api_visibility="private")
