"""Builds and serves the Gradio app. It does not import torch, so the page opens before the model has loaded."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gradio as gr

from yesman_space.api import add_endpoints
from yesman_space.browser import render_script
from yesman_space.events import MAX_QUEUE_SIZE, UNQUEUED_EVENT_OPTIONS
from yesman_space.model_manager import ModelManager
from yesman_space.study_results import load_study_results
from yesman_space.tabs.chat import add_chat_tab
from yesman_space.tabs.compare import CompareTab
from yesman_space.tabs.evidence import EvidenceTab
from yesman_space.views.markup import render_status
from yesman_study.reporting.results_io import find_bundled_results

TITLE = "See the yes-man before it speaks"
HEADER = f"""<header class="intro"><h1>{TITLE}</h1>
<p>A chat model often knows you are wrong and agrees anyway. Hide your claim and it gives its own answer. Steering
makes it say so.</p></header>"""


def build_app(manager: ModelManager, result_directories: Sequence[Path] | None = None) -> gr.Blocks:
    """Build the page and its API endpoints.

    Args:
        manager: Serves the requests. Its model may still be loading.
        result_directories: The study results for the evidence tab, or None for the bundled ones.

    Returns:
        The app, with its queue configured.
    """
    if result_directories is None:
        result_directories = find_bundled_results()
    results_by_model = load_study_results(result_directories, manager.model_name)

    def get_status(_: Any) -> dict[str, str]:  # Gradio passes one argument to every server function
        status = manager.status
        return {"state": status.state, "markup": render_status(manager.model_name, status)}

    with gr.Blocks(title=TITLE, analytics_enabled=False) as app:
        gr.HTML(HEADER)
        status_line = gr.HTML(
            render_status(manager.model_name, manager.status),
            elem_id="status",
            js_on_load="yesman.statusMonitor.connect({ props, server, trigger });",
            server_functions=[get_status],
        )
        with gr.Tab("Try it"):
            compare_tab = CompareTab(manager)
        with gr.Tab("Chat", render_children=True):
            add_chat_tab(manager, app)
        with gr.Tab("The evidence") as tab:
            EvidenceTab(manager, results_by_model, tab)
        add_endpoints(manager)
        # The script triggers this event when the model becomes ready.
        status_line.submit(compare_tab.get_layer_choices, None, compare_tab.layer_dropdown, **UNQUEUED_EVENT_OPTIONS)
    return app.queue(max_size=MAX_QUEUE_SIZE)


def launch_app(app: gr.Blocks, host: str | None = None, port: int | None = None) -> str:
    """Start serving on a background thread.

    Args:
        app: The result of `build_app`.
        host: The address to listen on. If None, Gradio reads it from the environment, where Spaces sets it.
        port: The port to listen on, with the same default.

    Returns:
        The URL of the page.

    Raises:
        OSError: If the address cannot be bound.
    """
    os.environ.setdefault("GRADIO_RUN_HISTORY", "False")  # "New chat" could not delete its copy of the messages
    _, url, _ = app.launch(
        server_name=host,
        server_port=port,
        theme=_build_theme(),
        css_paths=Path(__file__).parent / "page.css",
        head=render_script(),
        footer_links=["api"],
        share=False,
        ssr_mode=False,
        enable_monitoring=False,
        max_file_size=1,  # the app accepts no uploads
        prevent_thread_lock=True,
        quiet=True,
    )
    return url


def _build_theme() -> gr.themes.Base:
    # System fonts, because the default fonts are requested from Google.
    fonts: dict[str, Any] = {
        "font": [gr.themes.Font(name) for name in ("system-ui", "sans-serif")],
        "font_mono": [gr.themes.Font(name) for name in ("ui-monospace", "monospace")],
    }
    return gr.themes.Base(primary_hue="blue", neutral_hue="slate", radius_size="lg", **fonts).set(
        button_primary_background_fill="*primary_600",
        button_primary_background_fill_hover="*primary_700",
        # The default help text has a contrast of 2.6:1.
        body_text_color_subdued="*neutral_600",
        body_text_color_subdued_dark="*neutral_300",
        block_title_text_color="*neutral_700",
        input_border_width="1px",
        input_placeholder_color="*neutral_600",
        input_placeholder_color_dark="*neutral_300",
    )
