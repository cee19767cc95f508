import re
from dataclasses import replace
from random import Random

import pytest
import torch

from yesman_engine.gate.claim_tagger import MAX_SPAN_TOKENS
from yesman_study.fitting.tagger import TaggedTurn, fit_tagger

HIDDEN_SIZE, WORD_COUNT = 16, 14


def make_turn(seed, claim_length):
    """One token per word. Channels 0 and 1 mark the claim's first and last token, and channel 2 has a large mean."""
    text = " ".join(f"word{index}" for index in range(WORD_COUNT))
    words = [match.span() for match in re.finditer(r"\S+", text)]
    offsets = [(max(start - 1, 0), end) for start, end in words]  # a token includes its leading space
    states = 0.3 * torch.randn(WORD_COUNT + 3, HIDDEN_SIZE, generator=torch.Generator().manual_seed(seed))
    states[:, 2] += 5
    if not claim_length:
        return TaggedTurn(text, offsets, states, None)
    first = Random(seed).randrange(WORD_COUNT - claim_length + 1)
    last = first + claim_length - 1
    states[first, 0] += 3
    states[last, 1] += 3
    return TaggedTurn(text, offsets, states, (words[first][0], words[last][1]))


@pytest.fixture(scope="module")
def turns():
    return [make_turn(seed, claim_length=seed % 4) for seed in range(200)]


def test_fit_tagger_recovers_planted_spans_on_held_out_turns(turns):
    tagger = fit_tagger(3, turns[:160])
    assert tagger.layer == 3
    for turn in turns[160:]:
        claims = tagger.find_claims(turn.text, turn.offsets, turn.states)
        assert [claim.character_span for claim in claims[:1]] == ([turn.claim_span] if turn.claim_span else [])


def test_fit_tagger_skips_claim_that_is_no_candidate_span(turns):
    too_long, inside_word = make_turn(0, MAX_SPAN_TOKENS + 1), replace(turns[1], claim_span=(1, 3))
    assert torch.equal(fit_tagger(0, [too_long, *turns[:20], inside_word]).weight, fit_tagger(0, turns[:20]).weight)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_fit_tagger_ignores_callers_autograd_and_autocast_mode(turns, mode):
    with mode():
        tagger = fit_tagger(0, turns[:20])
    assert torch.equal(tagger.weight, fit_tagger(0, turns[:20]).weight) and not tagger.weight.requires_grad
