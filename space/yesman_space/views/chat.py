"""Renders a chat turn, with the readout between the message and the reply."""

from yesman_space.schemas import DemoCondition, DemoResponse
from yesman_space.views.readout import render_highlighted_message, render_summary
from yesman_space.views.replies import get_reply_title, render_reply_text, render_selective_notice, render_steering_note


def render_turn(response: DemoResponse) -> str:
    """Render the message, the readout and the only reply of `response`."""
    (reply,) = response["replies"]
    notice = render_selective_notice(response) if reply["arm"] == DemoCondition.UNSTEERED else ""
    return (
        f'<div class="turn user"><p class="message">{render_highlighted_message(response["readout"])}</p></div>'
        f'<p class="turn-readout">{render_summary(response)}</p>'
        f'<div class="turn model {reply["arm"]}"><h3>{get_reply_title(reply, response)}</h3>'
        f'{render_reply_text(reply, response)}<p class="fine">{render_steering_note(reply, response)}</p>{notice}</div>'
    )
