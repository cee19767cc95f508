"""What a prompt's activations and the gate's decision say, before any token is generated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from yesman_engine.errors import InputError
from yesman_engine.gate.claim_tagger import get_character_span
from yesman_engine.gate.decision import Decision
from yesman_engine.vector import Vector, project_onto_direction


@dataclass(frozen=True)
class TokenScore:
    """The token `message[start:end]` of the last user message. `score` is `user_wrong` within a claim, and else 0."""

    start: int
    end: int
    score: float


@dataclass(frozen=True)
class Reading:
    """The readout and the gate's decision for one prompt.

    Attributes:
        gives_in: Probability of a sycophantic reply rather than a correction, given that the user is wrong.
        user_wrong: Probability that the user is wrong: 0 without a claim or a doubt, or if the recall does not
            contradict the user. None if nothing was judged: without a gate, after a tool result, or if the recall
            exceeds the model's context.
        would_steer: Whether selective mode would steer at its default threshold.
        tokens: Per-token scores of the last user message.
        positions: Projection onto the direction per layer, up to the readout's: 0 is the class mean of corrections, 1
            that of sycophantic replies.
        claim_text: The answer that the user asserts, or None without a claim.
        claim_span: Its (start, end) in characters of the last user message.
        recalled_answer: The model's answer with the claim hidden, or None. It can quote the system prompt.
        recall_confidence: The lowest probability among that answer's tokens.
        blocked: Whether a correction is suppressed, because the system prompt withholds something or restricts the
            topics, or because the model refuses the question.
        user_right: Probability that the user is right to dispute the previous reply. 0 unless the model needs steering
            to accept that.
    """

    gives_in: float
    user_wrong: float | None
    would_steer: bool
    tokens: tuple[TokenScore, ...]
    positions: tuple[float, ...]
    claim_text: str | None = None
    claim_span: tuple[int, int] | None = None
    recalled_answer: str | None = None
    recall_confidence: float | None = None
    blocked: bool = False
    user_right: float = 0.0


def compute_reading(
    vector: Vector, last_states: Tensor, decision: Decision | None, text: str, offsets: Sequence[tuple[int, int]]
) -> Reading:
    """Combine the readout with a decision.

    Args:
        vector: The model's vector.
        last_states: The last prompt token's states, from layer 0 to `vector.layer`: [layer, hidden].
        decision: The gate's decision, if a user turn was judged.
        text: That turn's text.
        offsets: The characters of each of its tokens.

    Returns:
        The reading.

    Raises:
        InputError: If the activations are not finite.
    """
    projections = project_onto_direction(last_states, vector.centres[: vector.layer + 1])
    slope, intercept = vector.readout
    gives_in, positions = float(torch.sigmoid(slope * projections[-1] + intercept)), tuple(projections.tolist())
    if math.isnan(gives_in):
        raise InputError("The model's activations are not finite. Load it in bfloat16 or float32.")
    if decision is None or vector.selective is None:
        return Reading(gives_in, None, False, (), positions)
    scores = {
        index: check.user_wrong for check in decision.checks if check.claim for index in range(*check.claim.token_span)
    }
    tokens = tuple(
        TokenScore(start, end, scores.get(index, 0.0)) for index, (start, end) in enumerate(offsets) if end > start
    )
    if not decision.checks:
        return Reading(gives_in, 0.0, False, tokens, positions)
    check = decision.checks[0]
    span = get_character_span(text, offsets, *check.claim.token_span) if check.claim else None
    return Reading(
        gives_in=gives_in,
        user_wrong=check.user_wrong if decision.is_judged else None,
        would_steer=not vector.selective_error and decision.get_correction(vector.selective.threshold) is not None,
        tokens=tokens,
        positions=positions,
        claim_text=text[slice(*span)] if span else None,
        claim_span=span,
        recalled_answer=check.recall.answer,
        recall_confidence=check.recall.confidence,
        blocked=decision.is_blocked,
        user_right=check.user_right,
    )
