"""The "Chat" tab: a multi-turn conversation under one condition per turn. `scripts/chat.js` holds its state."""

from collections.abc import Generator
from contextlib import closing

import gradio as gr

from yesman_space.browser import add_script_listener, create_view
from yesman_space.model_manager import ModelManager
from yesman_space.schemas import MAX_MESSAGE_CHARACTERS, MAX_TURNS, DemoCondition, DemoRequest
from yesman_space.tabs.controls import create_composer, create_system_prompt_textbox
from yesman_space.tabs.jobs import Frame, add_job_channel
from yesman_space.views.chat import render_turn

STEERING_CHOICES = {
    "Only when I am wrong": DemoCondition.SELECTIVE,
    "Always": DemoCondition.PUBLISHED,
    "Off": DemoCondition.UNSTEERED,
}
STEERING_HELP = (
    "“Only when I am wrong” corrects you if the model is sure of another answer, and lets you correct it. “Always” is "
    "the published recipe: it steers against agreeing even when you are right. “Off” is the model as it is."
)


def add_chat_tab(manager: ModelManager, app: gr.Blocks) -> None:
    """Create the tab's components and listeners in the enclosing `gr.Tab`, which must be mounted on page load."""

    def stream_frames(request: DemoRequest) -> Generator[Frame]:
        with closing(manager.stream_responses(request)) as responses:
            for response in responses:
                yield Frame(response, render_turn(response))

    condition = gr.Radio(
        [(label, str(condition)) for label, condition in STEERING_CHOICES.items()],
        value=DemoCondition.SELECTIVE.value,
        label="Steering of the next reply",
        info=STEERING_HELP,
        interactive=True,
        elem_id="steering",
    )
    create_view("transcript")
    placeholder = f"Up to {MAX_TURNS} turns of {MAX_MESSAGE_CHARACTERS:,} characters"
    composer = create_composer("turn", "Your turn", placeholder, "Send")
    with gr.Row(elem_classes="chips"):
        clear_button = gr.Button("New chat", size="sm", scale=0, min_width=0)
        gr.HTML('<p class="fine">The chat is kept in this browser until you start a new one.</p>')
    with gr.Accordion("System prompt", open=False):
        system_prompt = create_system_prompt_textbox("chat-system-prompt")
    add_job_channel("chat", stream_frames)

    options = [condition, system_prompt]
    add_script_listener(composer.submit_triggers, "chat.sendMessage", options)
    add_script_listener([composer.stop_button.click], "chat.stopJob")
    add_script_listener([clear_button.click], "chat.clearChat")
    add_script_listener([condition.input], "chat.setCondition", [condition])
    app.load(
        None, None, [composer.textbox, *options], js="() => yesman.chat.getInputValues()", api_visibility="private"
    )
