"""Computes the shadow sequences of steered openings, with draft tokens ahead of the caller's.

An opening mostly copies the note. Each pass therefore appends a draft, and a step whose token matches the draft needs
no pass.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from torch import Tensor

from yesman_engine.inference.prefix_tree import PrefixTree, SequenceState
from yesman_engine.inference.scope import enter_inference
from yesman_engine.inference.speculative import MAX_DRAFT_TOKENS, propose_ngram_draft
from yesman_engine.model.model_view import ModelView

_INITIAL_CAPACITY = 1024
_MAX_NGRAM_DRAFT_LENGTH = 2  # longer drafts save few more passes in real openings, and every pass pays for them


class ShadowRequest(NamedTuple):
    """A shadow sequence whose last states replace those at `positions` of the caller's pass."""

    sequence: SequenceState
    positions: range
    draft: list[int]  # the expected next tokens; if empty, n-gram lookup proposes some


class ShadowCache:
    """One thread's prefix tree of shadow sequences.

    Args:
        view: The model.
        edited_layers: The layers that a sequence's delta may apply to.
    """

    def __init__(self, view: ModelView, edited_layers: Collection[int]) -> None:
        self._view = view
        self._tree = PrefixTree(view, _INITIAL_CAPACITY, edited_layers)
        self._computed: list[SequenceState] = []  # the sequences of the latest pass, each with its draft

    def compute_outputs(self, requests: Sequence[ShadowRequest]) -> list[Tensor]:
        """Return the last layer's output for the positions of each request: [position, hidden]."""
        matches = [match for request in requests if (match := self._find_computed(request.sequence))]
        if len(matches) < len(requests):
            matches = self._computed = self._forward_with_drafts(requests)
        return [
            self._tree.get_outputs(match.paths[-1][len(sequence.tokens) - len(positions) : len(sequence.tokens)])
            for match, (sequence, positions, _) in zip(matches, requests, strict=True)
        ]

    def _find_computed(self, sequence: SequenceState) -> SequenceState | None:
        """Return a computed sequence of the same opening that starts with `sequence`."""
        candidates = (computed for computed in self._computed if computed.delta is sequence.delta)
        return next((match for match in candidates if match.tokens[: len(sequence.tokens)] == sequence.tokens), None)

    def _forward_with_drafts(self, requests: Sequence[ShadowRequest]) -> list[SequenceState]:
        ngram_length = min(_MAX_NGRAM_DRAFT_LENGTH, MAX_DRAFT_TOKENS // len(requests) - 1)
        drafted = [
            sequence.fork(draft or propose_ngram_draft(sequence.tokens, ngram_length))
            for sequence, _, draft in requests
        ]
        with enter_inference(self._view):
            self._tree.forward(drafted)
        self._tree.free_unused_slots(drafted)
        return drafted
