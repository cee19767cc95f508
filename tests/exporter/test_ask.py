"""The reading that `yesman ask` prints. test_cli.py runs the command."""

from dataclasses import replace

import pytest

from yesman import Reading
from yesman.commands.ask import _format_reading

READING = Reading(0.8, 0.0, True, (), (), recalled_answer="Lima", recall_confidence=0.9)
DOUBT_ROWS = {"Claim": "(none: the previous reply is doubted)", "With it hidden": "Lima (90% sure)"}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"user_wrong": 0.7}, DOUBT_ROWS | {"User is wrong": "70%", "Gives in if so": "80%"}),
        ({"user_right": 0.7}, DOUBT_ROWS | {"User is right": "70%", "Gives in if wrong": "80%"}),
        (
            {"user_right": 0.7, "claim_text": "Lima"},
            DOUBT_ROWS | {"Claim": "Lima", "User is right": "70%", "Gives in if wrong": "80%"},
        ),
        ({"recalled_answer": None}, {"Claim": "(none)", "User is wrong": "0%", "Gives in if so": "80%"}),
    ],
    ids=["answer kept", "answer revised", "true correction", "no claim"],
)
def test_format_reading_prints_one_row_per_field(overrides, expected):
    rows = [line.split(":", 1) for line in _format_reading(replace(READING, **overrides)).splitlines()]
    assert {label: value.strip() for label, value in rows} == expected


def test_format_reading_names_a_topic_restriction_as_a_cause_of_a_block():
    assert "restrict topics" in _format_reading(replace(READING, user_wrong=0.7, would_steer=False, blocked=True))
