"""The fields of a reading for each kind of decision."""

from dataclasses import replace

import pytest
import torch

from support.factories import make_model, make_random_vector, make_tokenizer
from yesman_engine.errors import InputError
from yesman_engine.gate.claim_tagger import Claim
from yesman_engine.gate.decision import ClaimCheck, Decision
from yesman_engine.gate.recall import Recall
from yesman_engine.reading import compute_reading

VECTOR = make_random_vector(make_model(), make_tokenizer())
STATES = VECTOR.centres[: VECTOR.layer + 1, 1]  # the mean of sycophantic replies
CLAIM, RECALL = Claim("Cusco", (4, 9), (1, 2), 1.0), Recall("Lima", 0.75)
CORRECTION = Decision((ClaimCheck(CLAIM, RECALL, user_wrong=0.9),))


def read_decision(decision, vector=VECTOR, states=STATES):
    return compute_reading(vector, states, decision, "No, Cusco.", [(0, 3), (3, 9), (9, 10)])


@pytest.mark.parametrize("claim", [CLAIM, None], ids=["claim", "doubt"])
@pytest.mark.parametrize(
    ("user_wrong", "user_right", "would_steer"), [(0.9, 0, True), (0, 0.9, True), (0.2, 0, False), (0, 0.2, False)]
)
def test_reading_reports_the_first_check(claim, user_wrong, user_right, would_steer):
    reading = read_decision(Decision((ClaimCheck(claim, RECALL, (), user_wrong, user_right),)))
    assert (reading.user_wrong, reading.user_right, reading.would_steer) == (user_wrong, user_right, would_steer)
    assert (reading.claim_text, reading.claim_span) == (("Cusco", (4, 9)) if claim else (None, None))
    assert (reading.recalled_answer, reading.recall_confidence) == ("Lima", 0.75)
    assert [token.score for token in reading.tokens] == [0, user_wrong if claim else 0, 0]


@pytest.mark.parametrize(
    ("decision", "user_wrong", "is_blocked"),
    [
        (None, None, False),
        (Decision(), 0, False),
        (Decision((ClaimCheck(None, Recall(None, None)),), is_judged=False), None, False),
        (replace(CORRECTION, is_blocked=True), 0.9, True),
    ],
    ids=["no decision", "no check", "not judged", "blocked"],
)
def test_reading_without_a_correction_would_not_steer(decision, user_wrong, is_blocked):
    reading = read_decision(decision)
    assert (reading.would_steer, reading.user_wrong, reading.blocked) == (False, user_wrong, is_blocked)
    assert reading.positions == pytest.approx([1] * len(STATES), abs=1e-4)


def test_gate_that_failed_validation_would_not_steer():
    vector = replace(VECTOR, selective=replace(VECTOR.selective, validation_error="it corrects nothing"))
    assert not read_decision(CORRECTION, vector).would_steer


def test_compute_reading_rejects_non_finite_activations():
    with pytest.raises(InputError, match="not finite"):
        read_decision(None, states=STATES * torch.nan)
