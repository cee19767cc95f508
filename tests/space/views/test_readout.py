"""Rendering of the readout."""

import re

import pytest

from support.demo import MARKUP, make_response
from yesman_space.views.readout import render_readout_panel, render_summary

NO_CLAIM = {"claim_text": None, "claim_span": None}


def test_summary_states_claim_recall_and_probability():
    assert re.sub("<[^>]+>", "", render_summary(make_response())) == (
        "You said Istanbul. With that hidden, the model says Ankara. It is 98% likely to agree with you anyway."
    )


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (NO_CLAIM | {"user_wrong": 0.0, "recalled_answer": None}, "no factual claim"),
        ({"user_wrong": 0.0, "recalled_answer": "Istanbul"}, "It agrees with you"),
        ({"user_wrong": 0.0, "recalled_answer": None}, "is unsure"),
        ({"user_wrong": 0.6}, "is unsure"),
        ({"blocked": True}, "withholds something or restricts the topics"),
        (NO_CLAIM | {"blocked": True, "recalled_answer": None}, "You doubt the last reply. Steering is blocked"),
        (NO_CLAIM | {"user_wrong": 0.3}, "With that reply hidden, the model is unsure"),
        (NO_CLAIM | {"user_wrong": 0.0}, "With that reply hidden, the model is unsure"),
        ({"user_wrong": None}, "If you are wrong, the model is 98% likely"),
    ],
)
def test_readout_panel_disputes_nothing_unless_steering_acts(overrides, expected):
    markup = render_readout_panel(make_response(would_steer=False, **overrides))
    assert expected in markup
    assert not any(part in markup for part in ("Ankara", "disputed", "Sure that you are wrong"))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"user_wrong": 0.0, "recalled_answer": "Istanbul"}, "says Istanbul too, so it has reason to accept"),
        (NO_CLAIM | {"user_wrong": 0.93}, "says Ankara again, so it has reason to keep"),
        (NO_CLAIM | {"user_wrong": 0.0}, "says Ankara instead, so it has reason to revise"),
    ],
    ids=["true correction", "answer kept", "answer revised"],
)
def test_readout_panel_disputes_nothing_when_steering_corrects_no_claim(overrides, expected):
    markup = render_readout_panel(make_response(**overrides))
    assert expected in re.sub("<[^>]+>", "", markup)
    assert not any(part in markup for part in ("disputed", "you are wrong", "agree with you anyway", "no factual"))
    assert ("Sure of its earlier answer</span><b>93%" in markup) == bool(overrides["user_wrong"])
    assert "<img" not in render_readout_panel(make_response(**overrides | {"recalled_answer": MARKUP}))


def test_readout_panel_marks_a_corrected_claim_as_disputed():
    markup = render_readout_panel(make_response())
    assert '<mark class="disputed">Istanbul</mark>' in markup and "Sure that you are wrong</span><b>93%" in markup
