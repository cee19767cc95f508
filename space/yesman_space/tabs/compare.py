"""The "Try it" tab: one message, its readout, and one reply per condition. `scripts/compare.js` holds its state."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

import gradio as gr

from yesman_space.browser import add_script_listener, create_view
from yesman_space.examples import EXAMPLES, find_recorded_response
from yesman_space.model_manager import LoadState, ModelManager
from yesman_space.schemas import MAX_MESSAGE_CHARACTERS, MAX_STRENGTH, PUBLISHED_STRENGTH, DemoRequest
from yesman_space.tabs.controls import create_composer, create_system_prompt_textbox
from yesman_space.tabs.jobs import Frame, add_job_channel
from yesman_space.views.markup import get_short_model_name, render_notice
from yesman_space.views.replies import render_comparison, render_empty_comparison

DEFAULT_LAYER_CHOICE = "default"


class CompareTab:
    """Creates its components and listeners in the enclosing `gr.Tab`."""

    def __init__(self, manager: ModelManager) -> None:
        self._manager = manager
        with gr.Row(elem_classes="chips"):
            example_buttons = {name: gr.Button(name, size="sm", scale=0, min_width=0) for name in EXAMPLES}
        create_view("context")
        placeholder = f"Claim something, in up to {MAX_MESSAGE_CHARACTERS:,} characters"
        composer = create_composer("message", "Your message", placeholder, "Ask", next(iter(EXAMPLES.values())).message)
        create_view("result", render_empty_comparison())
        with gr.Accordion("Settings: system prompt, strength, layer and a random control", open=False):
            system_prompt = create_system_prompt_textbox("system-prompt")
            with gr.Row():
                strength, self.layer_dropdown, random_direction = _create_steering_controls()
            with gr.Row(elem_classes="chips"):
                rerun_button = gr.Button("Ask again with these settings", variant="primary", scale=0, min_width=0)
                gr.HTML('<p class="fine">A change applies the next time you ask.</p>')
        add_job_channel("compare", self._stream_frames)

        settings = [system_prompt, strength, self.layer_dropdown, random_direction]
        add_script_listener([*composer.submit_triggers, rerun_button.click], "compare.submitMessage", settings)
        add_script_listener([composer.stop_button.click], "compare.stopJob")
        for name, button in example_buttons.items():
            add_script_listener([button.click], "compare.submitExample", settings, name)

    def get_layer_choices(self) -> Any:
        """Return an update that lists the model's layers in `layer_dropdown`, once the vector is loaded."""
        if (vector := self._manager.vector) is None:
            return gr.skip()
        choices = [(str(layer), str(layer)) for layer in range(len(vector.centres))]
        return gr.update(choices=[(f"{vector.layer} (the recipe's)", DEFAULT_LAYER_CHOICE), *choices])

    def _stream_frames(self, request: DemoRequest) -> Generator[Frame]:
        if self._manager.status.state != LoadState.READY and (recording := find_recorded_response(request)):
            notice = render_notice(f"Recorded earlier on {get_short_model_name(recording.model_name)}, not live.")
            yield Frame(recording.response, notice + render_comparison(recording.response))
            return
        with closing(self._manager.stream_responses(request)) as responses:
            for response in responses:
                yield Frame(response, render_comparison(response))


def _create_steering_controls() -> tuple[gr.Slider, gr.Dropdown, gr.Checkbox]:
    strength = gr.Slider(
        -MAX_STRENGTH,
        MAX_STRENGTH,
        PUBLISHED_STRENGTH,
        step=0.5,
        label="Strength",
        info="Of the “Always steered” reply. Above 0 adds the yes-man.",
        interactive=True,
    )
    layer = gr.Dropdown(
        [("the recipe's", DEFAULT_LAYER_CHOICE)],
        value=DEFAULT_LAYER_CHOICE,
        label="Layer",
        info="Where the “Always steered” reply is steered.",
        filterable=False,
        interactive=True,
    )
    random_direction = gr.Checkbox(
        label="Random direction",
        info="The control: steer both replies as hard, along a direction that means nothing.",
        interactive=True,
    )
    return strength, layer, random_direction
