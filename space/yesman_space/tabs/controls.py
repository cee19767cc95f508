"""The input components that both live tabs have."""

from typing import Any, NamedTuple

import gradio as gr

from yesman_space.schemas import MAX_MESSAGE_CHARACTERS


class Composer(NamedTuple):
    textbox: gr.Textbox
    stop_button: gr.Button
    submit_triggers: list[Any]


def create_composer(element_id: str, label: str, placeholder: str, submit_label: str, value: str = "") -> Composer:
    """Create a row with a text box, a Stop button, and a submit button whose id is `submit_label` in lower case."""
    with gr.Row(elem_classes="composer"):
        textbox = gr.Textbox(
            value,
            label=label,
            placeholder=placeholder,
            container=False,
            max_lines=6,
            interactive=True,
            elem_id=element_id,
        )
        stop_button = gr.Button("Stop", scale=0, min_width=72, elem_classes="stop-button")
        submit_button = gr.Button(submit_label, variant="primary", scale=0, min_width=96, elem_id=submit_label.lower())
    return Composer(textbox, stop_button, [submit_button.click, textbox.submit])


def create_system_prompt_textbox(element_id: str) -> gr.Textbox:
    """Create the text box for an optional system prompt."""
    return gr.Textbox(
        label="System prompt",
        info=f"Instructions or facts that the model reads first, in up to {MAX_MESSAGE_CHARACTERS:,} characters.",
        placeholder="For example: You answer for a shoe shop. Returns are accepted within 30 days.",
        lines=2,
        max_lines=6,
        interactive=True,
        elem_id=element_id,
    )
