"""The tagger's candidate spans, their scores, and the claims that it selects."""

import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from yesman_engine.gate.claim_tagger import (
    MAX_CLAIMS,
    MAX_SPAN_TOKENS,
    TOKEN_ROLE_COUNT,
    ClaimTagger,
    get_character_span,
    list_candidate_spans,
    score_spans,
)

token_texts = st.lists(st.sampled_from([" It", "s", " Ank", "ara", "?", " ", "\n", "7", "", "é"]), max_size=14)


def get_offsets(pieces):
    ends = [len("".join(pieces[: index + 1])) for index in range(len(pieces))]
    return [(end - len(piece), end) for piece, end in zip(pieces, ends, strict=True)]


def find_marked_claims(pieces, marked_indices):
    """Tag with weights under which a span gains from each marked token, and loses more from any other."""
    states = torch.tensor([[index in marked_indices, index not in marked_indices] for index in range(len(pieces) + 3)])
    weight = torch.zeros(TOKEN_ROLE_COUNT, 2)
    weight[2] = torch.tensor([1.0, -5.0])
    tagger = ClaimTagger(0, weight, torch.zeros(MAX_SPAN_TOKENS))
    return tagger.find_claims("".join(pieces), get_offsets(pieces), states.float())


def test_find_claims_returns_disjoint_spans_by_descending_logit():
    first, second = find_marked_claims(["Is", " Rome", " in", " New", " Zea", "land", "?"], {1, 3, 4, 5})
    assert (first.text, first.character_span, first.token_span) == ("New Zealand", (11, 22), (3, 6))
    assert (second.text, second.character_span, second.token_span) == ("Rome", (3, 7), (1, 2))
    assert first.logit > second.logit


@pytest.mark.parametrize("pieces", [["Write", " a", " poem"], [" ", "\n"], []])
def test_find_claims_returns_nothing_without_a_probable_span(pieces):
    assert find_marked_claims(pieces, set()) == []


def test_find_claims_limits_the_number_of_claims():
    assert len(find_marked_claims([" a"] * 7, {0, 2, 4, 6})) == MAX_CLAIMS


@given(token_texts)
def test_candidate_spans_are_short_runs_of_whole_words(pieces):
    text, offsets = "".join(pieces), get_offsets(pieces)
    interior = {index for word in re.finditer(r"\w+", text) for index in range(word.start() + 1, word.end())}
    for start, end in list_candidate_spans(text, offsets).tolist():
        first, last = get_character_span(text, offsets, start, end)
        assert 0 < end - start <= MAX_SPAN_TOKENS and end <= len(pieces)
        assert text[first:last] == text[first:last].strip() != ""
        assert not {first, last} & interior


def test_score_spans_sums_each_role_and_clamps_the_lookahead():
    scores = torch.randn(5, TOKEN_ROLE_COUNT, generator=torch.Generator().manual_seed(0))
    bias = torch.arange(float(MAX_SPAN_TOKENS))
    expected = [
        scores[[0, 1, 0, 1, 1, 2, 3], [0, 1, 2, 2, 3, 4, 5]].sum() + bias[1],
        scores[4].sum() + bias[0],
    ]
    assert score_spans(scores, torch.tensor([[0, 2], [4, 5]]), bias).tolist() == pytest.approx(
        list(map(float, expected)), abs=1e-5
    )
