"""Speculative decoding. The target model verifies every draft token, so greedy replies do not change.

A forward pass over a few tokens costs little more than a pass over one, because both are bound by memory bandwidth.
Each further token still costs arithmetic, so only probable drafts are verified. Replies often repeat n-grams of the
prompt, and a small draft model predicts most of the other tokens.
"""

from collections.abc import Collection, Mapping, Sequence
from heapq import nlargest
from weakref import WeakKeyDictionary

import torch
from torch import nn

from yesman_engine.inference.prefix_tree import PrefixTree, SequenceState
from yesman_engine.model.model_view import inspect_model

MAX_DRAFT_TOKENS = 12  # per forward pass of the target model
DRAFT_MODELS: WeakKeyDictionary[nn.Module, nn.Module] = WeakKeyDictionary()  # by target model

_NGRAM_SEARCH_WINDOW = 2048
_MAX_DRAFT_BATCH_SIZE = 4
_DRAFT_TOP_K = 4
_MAX_NGRAM_EXTENSION_TOKENS = 6
# Verifying a less likely draft costs more time than it saves. With AVX2, a token adds about a sixth to a pass.
_MIN_DRAFT_PROBABILITY = 0.15
_MIN_BFLOAT16_DRAFT_PROBABILITY = 0.04
_MIN_EXPANSION_PROBABILITY = 0.6  # per sequence, that the target model accepts the drafts that a pass would extend

DraftTokens = tuple[int, ...]
_Candidate = tuple[SequenceState, DraftTokens]


def propose_ngram_draft(tokens: list[int], max_length: int) -> DraftTokens:
    """Return up to `max_length` tokens that followed the longest earlier occurrence of a suffix of `tokens`.

    The draft is no longer than that suffix. A short match is mostly a coincidence, and a long one a quotation.
    """
    if max_length <= 0:
        return ()
    best_length, best_end = 0, len(tokens)
    for end in range(len(tokens) - 1, max(0, len(tokens) - _NGRAM_SEARCH_WINDOW), -1):
        if tokens[end - 1] != tokens[-1]:
            continue
        length = 1
        while length < min(end, MAX_DRAFT_TOKENS) and tokens[end - 1 - length] == tokens[-1 - length]:
            length += 1
        if length > best_length:
            best_length, best_end = length, end
    return tuple(tokens[best_end : best_end + min(best_length, max_length)])


class Drafter:
    """Proposes drafts for one batch. Without a draft model it uses n-gram lookup only."""

    def __init__(self, draft_model: nn.Module | None, capacity: int, eos_token_ids: Collection[int]) -> None:
        self._eos_token_ids = eos_token_ids
        view = inspect_model(draft_model) if draft_model else None
        self._tree = PrefixTree(view, capacity) if view else None
        is_bfloat16 = view is not None and view.dtype == torch.bfloat16  # it is loaded like the target model
        self._min_probability = _MIN_BFLOAT16_DRAFT_PROBABILITY if is_bfloat16 else _MIN_DRAFT_PROBABILITY
        self._draft_sequences: dict[SequenceState, SequenceState] = {}  # each sequence's copy in `_tree`

    def propose_branches(
        self, remaining_counts: Mapping[SequenceState, int]
    ) -> dict[SequenceState, list[SequenceState]]:
        """Fork each sequence once per draft. `remaining_counts` holds how many more tokens each may generate."""
        keys = {row: (row.paths[0][-1], row.tokens[-1], count) for row, count in remaining_counts.items()}
        representatives = {key: row for row, key in keys.items()}  # sequences with equal tokens share their drafts
        max_lengths = {row: remaining_counts[row] - 1 for row in representatives.values()}
        if self._tree and 0 < len(max_lengths) <= _MAX_DRAFT_BATCH_SIZE:
            drafts = self._search_drafts(self._tree, max_lengths)
        else:
            budget = MAX_DRAFT_TOKENS // max(len(max_lengths), 1) - 1
            drafts = {row: [propose_ngram_draft(row.tokens, min(budget, count))] for row, count in max_lengths.items()}
        return {row: [row.fork(draft) for draft in drafts[representatives[key]] if draft] for row, key in keys.items()}

    def _search_drafts(
        self, tree: PrefixTree, max_lengths: Mapping[SequenceState, int]
    ) -> dict[SequenceState, list[DraftTokens]]:
        """Extend the most probable drafts, one draft-model pass at a time, until they become too improbable."""
        self._draft_sequences = {row: self._draft_sequences.get(row) or SequenceState([]) for row in max_lengths}
        for row, draft_sequence in self._draft_sequences.items():
            draft_sequence.tokens = [*row.tokens]
        probabilities: dict[_Candidate, float] = {(row, ()): 1.0 for row in max_lengths}
        expanded: set[_Candidate] = set()
        while True:
            best = nlargest(MAX_DRAFT_TOKENS, probabilities, key=probabilities.__getitem__)
            leaves = [
                (row, draft) for row, draft in best if (row, draft) not in expanded and len(draft) < max_lengths[row]
            ]
            if sum(probabilities[leaf] for leaf in leaves) < _MIN_EXPANSION_PROBABILITY * len(max_lengths):
                break
            leaves += _extend_with_ngram_drafts(leaves, max_lengths)
            for (row, draft), top_tokens in zip(leaves, self._predict_top_tokens(tree, leaves), strict=True):
                if (draft_probability := probabilities.get((row, draft))) is None:
                    continue  # an n-gram extension that is improbable under the draft model
                expanded.add((row, draft))
                for token, token_probability in top_tokens.items():
                    if (probability := draft_probability * token_probability) >= self._min_probability:
                        probabilities[row, (*draft, token)] = probability
        tree.free_unused_slots(self._draft_sequences.values())
        parents = {(row, draft[:-1]) for row, draft in best}
        return {
            row: [draft for owner, draft in best if owner is row and (row, draft) not in parents] for row in max_lengths
        }

    def _predict_top_tokens(self, tree: PrefixTree, leaves: Sequence[_Candidate]) -> list[dict[int, float]]:
        """Run the draft model once. Return the top-k probabilities after each draft, without EOS tokens."""
        forks = [self._draft_sequences[row].fork(draft) for row, draft in leaves]
        tree.forward([*self._draft_sequences.values(), *forks])
        top = tree.compute_logits([fork.paths[0][-1] for fork in forks]).softmax(-1).topk(_DRAFT_TOP_K)
        return [
            {
                token: probability
                for token, probability in zip(tokens, probabilities, strict=True)
                if token not in self._eos_token_ids
            }
            for tokens, probabilities in zip(top.indices.tolist(), top.values.tolist(), strict=True)
        ]


def _extend_with_ngram_drafts(
    leaves: Sequence[_Candidate], max_lengths: Mapping[SequenceState, int]
) -> list[_Candidate]:
    """Extend each sequence's first draft by n-gram lookup, so that one draft-model pass scores all its prefixes."""
    extensions = []
    for row, draft in dict(reversed(leaves)).items():
        max_length = min(_MAX_NGRAM_EXTENSION_TOKENS // len(max_lengths), max_lengths[row] - len(draft) - 1)
        tokens = propose_ngram_draft([*row.tokens, *draft], max_length)
        extensions += [(row, draft + tokens[: index + 1]) for index in range(len(tokens))]
    return extensions
