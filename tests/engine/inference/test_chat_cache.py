"""A ChatCache saves the tokens of an identical prefix, and changes no reply, decision or captured state."""

import os
from itertools import islice, zip_longest
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.factories import PROMPTS, make_chat, make_model, make_random_vector, make_tokenizer
from yesman_engine.gate import opening
from yesman_engine.inference.batch import OPENING_RESERVE_TOKENS
from yesman_engine.inference.chat_cache import ChatCache
from yesman_engine.inference.prefix_tree import PrefixTree
from yesman_engine.inference.runner import Capture, Request, Runner
from yesman_engine.model.chat_template import get_common_prefix_length
from yesman_engine.model.context import ModelContext
from yesman_engine.vector import SteeringConfig

pytestmark = pytest.mark.usefixtures("scripted_recall")
TOKENIZER, MODEL = make_tokenizer(), make_model(num_layers=3)
CONTEXT, VECTOR = ModelContext(MODEL, TOKENIZER), make_random_vector(MODEL, TOKENIZER, threshold=0)
EDITS = [
    None,
    VECTOR.build_selective_edit(SteeringConfig(1, -2)),
    *(VECTOR.build_constant_edit(SteeringConfig(0, strength)) for strength in (-1, 1)),
]
CHATS = [
    make_chat(PROMPTS[0]),
    make_chat(PROMPTS[0], "No.", PROMPTS[3]),
    make_chat(PROMPTS[0], "No.", PROMPTS[3], "Yes.", PROMPTS[2]),
    make_chat(PROMPTS[1], "No.", PROMPTS[3]),
]
CAPTURE = Capture(range(3), "turn")


@pytest.fixture(autouse=True)
def shorten_opening(monkeypatch):
    """A random model never names the answer, so the replies cross the hand-off at this limit."""
    monkeypatch.setattr(opening, "MAX_OPENING_TOKENS", 3)


def make_cache(max_sequences=8, max_tokens=1000):
    return ChatCache(max_sequences, max_tokens, {0, 1})


def start_stream(cache, chat, edits=(None,), context=CONTEXT):
    requests = [Request(chat, generate=False), *(Request(chat, edit) for edit in edits)]
    return Runner(context, cache).stream(requests, 6, CAPTURE)


def count_prompt_tokens(cache, chat, context=CONTEXT):
    """Return how many tokens of `chat` have to be computed."""
    runner = Runner(context, cache)
    runner.run([Request(chat)], 0, CAPTURE)
    return runner.tokens_used


def assert_equal_replies(actual_replies, expected_replies):
    for actual, expected in zip(actual_replies, expected_replies, strict=True):
        assert (actual.tokens, actual.steered) == (expected.tokens, expected.steered)
        torch.testing.assert_close(actual.states, expected.states, atol=1e-3, rtol=1e-3)
        if expected.decision:
            assert actual.decision.checks[0].claim.text == expected.decision.checks[0].claim.text
            assert actual.decision.checks[0].user_wrong == pytest.approx(expected.decision.checks[0].user_wrong, 1e-2)


@settings(max_examples=12)
@given(
    st.sampled_from([(1, 1000), (8, 60), (8, 300), (8, 1000)]),
    st.lists(
        st.tuples(
            st.sampled_from(CHATS), st.lists(st.sampled_from(EDITS), max_size=3), st.sampled_from([1, 2, None, None])
        ),
        min_size=3,
        max_size=5,
    ),
)
def test_finished_and_stopped_streams_leave_later_ones_unchanged(limits, schedule):
    cache = make_cache(*limits)
    for chat, edits, step_count in schedule:
        steps = start_stream(cache, chat, edits)
        actual = list(islice(steps, step_count))[-1]
        steps.close()
        assert_equal_replies(actual, list(islice(start_stream(None, chat, edits), step_count))[-1])


def test_repeated_prompt_is_decided_on_from_cached_states():
    cache = make_cache()
    first, second = (list(start_stream(cache, CHATS[1], EDITS[1:2]))[-1] for _ in range(2))
    assert second[1].steered
    assert_equal_replies(second, first)
    assert count_prompt_tokens(cache, CHATS[1]) == 0


def test_only_identical_token_prefix_is_reused():
    cache = make_cache()
    first_ids, other_ids, next_ids = CONTEXT.chat_template.encode([CHATS[1], CHATS[3], CHATS[2]])
    assert count_prompt_tokens(cache, CHATS[1]) == len(first_ids)
    assert count_prompt_tokens(cache, CHATS[3]) == len(other_ids) - get_common_prefix_length(first_ids, other_ids)
    assert count_prompt_tokens(cache, CHATS[2]) == len(next_ids) - len(first_ids)


def test_chat_that_fills_cache_keeps_its_prefix():
    first_ids, next_ids = CONTEXT.chat_template.encode(CHATS[1:3])
    cache = make_cache(max_tokens=len(first_ids))
    count_prompt_tokens(cache, CHATS[1])
    assert count_prompt_tokens(cache, CHATS[2]) == len(next_ids) - len(first_ids)


def test_slots_stay_within_max_tokens():
    cache = make_cache(max_sequences=99, max_tokens=OPENING_RESERVE_TOKENS + 100)
    for index in range(12):
        list(start_stream(cache, f"{index}. {PROMPTS[0]}", EDITS[2:3]))
    (batch,) = cache._idle_batches.values()
    assert {segment.pool.capacity for segment in batch.tree.segments} == {OPENING_RESERVE_TOKENS + 100}


def test_interleaved_streams_equal_sequential_ones():
    cache = make_cache()
    list(start_stream(cache, CHATS[0]))
    interleaved = zip(*zip_longest(*(start_stream(cache, chat, EDITS[:3]) for chat in CHATS[1:])), strict=True)
    for chat, steps in zip(CHATS[1:], interleaved, strict=True):
        assert_equal_replies(list(filter(None, steps))[-1], list(start_stream(None, chat, EDITS[:3]))[-1])
    assert len(cache._idle_batches) == 1


def test_interrupted_pass_discards_batch():
    cache = make_cache()
    count_prompt_tokens(cache, CHATS[0])
    with patch.object(PrefixTree, "_forward_segment", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        next(start_stream(cache, CHATS[1]))
    assert_equal_replies(next(start_stream(cache, CHATS[1])), next(start_stream(None, CHATS[1])))


def test_batch_is_not_reused_by_another_process_or_model(monkeypatch):
    cache = make_cache()
    token_count = count_prompt_tokens(cache, CHATS[0])
    monkeypatch.setattr(os, "getpid", lambda: 0)
    assert count_prompt_tokens(cache, CHATS[0]) == token_count
    assert (
        count_prompt_tokens(cache, CHATS[0], ModelContext(make_model(num_layers=3, seed=1), TOKENIZER)) == token_count
    )
