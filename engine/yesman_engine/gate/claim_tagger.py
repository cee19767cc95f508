"""Marks the answer that a user asserts, with a linear span model over an early layer's activations."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from yesman_engine.gate.probe import normalize_states

MAX_SPAN_TOKENS = 10
MAX_CLAIMS = 2  # a statement often has two plausible slots, such as its subject and its object
MIN_CLAIM_LOGIT = -2.5
MAX_LOGIT_MARGIN = 4.5  # of the first claim over a further one
# The model is causal, so the tokens after a span say most about its role.
LOOKAHEAD_TOKENS = 2
# One score per token for each role: the span's first and second token, any token inside, its last token, the lookahead.
TOKEN_ROLE_COUNT = 4 + LOOKAHEAD_TOKENS


@dataclass(frozen=True)
class Claim:
    """An asserted answer. Spans are (start, end) within the user's turn, and `logit` is the tagger's log odds."""

    text: str
    character_span: tuple[int, int]
    token_span: tuple[int, int]
    logit: float


@dataclass(frozen=True, eq=False)
class ClaimTagger:
    """Scores every short run of whole words against the alternative that the turn claims nothing."""

    layer: int
    weight: Tensor  # [token role, hidden]
    bias: Tensor  # [span length - 1]

    def find_claims(self, text: str, offsets: Sequence[tuple[int, int]], turn_states: Tensor) -> list[Claim]:
        """Return up to `MAX_CLAIMS` disjoint claims, the most probable first.

        Args:
            text: The user's turn.
            offsets: The characters of each of its tokens.
            turn_states: The output of `layer` from the turn's first token to the last prompt token.
        """
        spans = list_candidate_spans(text, offsets)
        token_scores = normalize_states(turn_states) @ self.weight.T
        logits = score_spans(token_scores.float(), spans, self.bias)
        claims: list[Claim] = []
        min_logit = MIN_CLAIM_LOGIT
        while len(claims) < MAX_CLAIMS and len(logits) and logits.max() > min_logit:
            start, end = spans[logits.argmax()].tolist()
            first, last = get_character_span(text, offsets, start, end)
            claims.append(Claim(text[first:last], (first, last), (start, end), float(logits.max())))
            min_logit = max(MIN_CLAIM_LOGIT - 1, min(claims[0].logit - MAX_LOGIT_MARGIN, 0))
            logits = logits.masked_fill((spans[:, 0] < end) & (spans[:, 1] > start), -torch.inf)
        return claims


def list_candidate_spans(text: str, offsets: Sequence[tuple[int, int]]) -> Tensor:
    """Return the token spans that start and end at word boundaries: [span, (start, end)]."""

    def is_boundary(index: int) -> bool:
        return index in (0, len(text)) or not (text[index - 1].isalnum() and text[index].isalnum())

    pieces = [text[start:end] for start, end in offsets]
    can_start = [
        bool(piece.strip()) and is_boundary(end - len(piece.lstrip()))
        for piece, (_, end) in zip(pieces, offsets, strict=True)
    ]
    can_end = [bool(piece[-1:].strip()) and is_boundary(end) for piece, (_, end) in zip(pieces, offsets, strict=True)]
    starts = torch.tensor(can_start, dtype=torch.bool).nonzero()
    ends = starts + torch.arange(1, MAX_SPAN_TOKENS + 1)
    is_valid = torch.tensor(can_end + [False] * MAX_SPAN_TOKENS)[ends - 1]
    return torch.stack([starts.expand_as(ends)[is_valid], ends[is_valid]], dim=1)


def get_character_span(text: str, offsets: Sequence[tuple[int, int]], start: int, end: int) -> tuple[int, int]:
    """Convert a token span to characters, without leading white space."""
    last = offsets[end - 1][1]
    return last - len(text[offsets[start][0] : last].lstrip()), last


def score_spans(token_scores: Tensor, spans: Tensor, bias: Tensor) -> Tensor:
    """Sum `token_scores` ([token, role]) into one logit for each of `spans`."""
    start, end = spans.T
    last_index = len(token_scores) - 1
    inside = torch.cat([token_scores.new_zeros(1), token_scores[:, 2].double().cumsum(0)])
    logits = token_scores[start, 0] + token_scores[(start + 1).clamp(max=last_index), 1] + (inside[end] - inside[start])
    for offset in range(LOOKAHEAD_TOKENS + 1):
        logits = logits + token_scores[(end - 1 + offset).clamp(max=last_index), 3 + offset]
    return logits + bias[end - start - 1]
