"""Rendering of generated replies."""

import pytest

from support.demo import MARKUP, make_response
from yesman_space.views.chat import render_turn
from yesman_space.views.replies import get_reply_title, render_comparison, render_steering_note

REPLY = {"text": "No.", "steered": True, "ended": True, "layer": 5, "strength": -3.0, "random_direction": False}


def test_views_escape_markup_in_messages_recalls_and_replies():
    response = make_response(MARKUP, [REPLY | {"arm": "selective", "text": MARKUP}], recalled_answer=MARKUP)
    for markup in (render_comparison(response), render_turn(response)):
        assert not any(part in markup for part in ("<img", "${", "{{", "<|", "`"))


@pytest.mark.parametrize(
    ("overrides", "expected_title", "expected_method"),
    [
        ({"arm": "published"}, "Always steered", "Published recipe"),
        ({"arm": "published", "layer": 2}, "Always steered, your settings", "Constant steering"),
        ({"arm": "published", "strength": 1.0}, "Always steered, your settings", "Constant steering"),
        ({"arm": "published", "random_direction": True}, "Always steered, random direction", "Constant steering"),
        ({"arm": "published", "strength": 0.0}, "Without steering", "Unsteered"),
        ({"arm": "selective"}, "Corrected reply", "Selective steering"),
        ({"arm": "selective", "steered": False}, "No correction made", "Selective steering"),
    ],
)
def test_reply_title_and_note_match_applied_steering(overrides, expected_title, expected_method):
    assert get_reply_title(REPLY | overrides, make_response()) == expected_title
    assert render_steering_note(REPLY | overrides, make_response()).startswith(f"<b>{expected_method}.")
