"""Requests join and leave a ReplyBatch without affecting each other."""

from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.factories import PROMPTS, make_model, make_random_vector, make_tokenizer
from yesman_engine.errors import InputError
from yesman_engine.gate import opening
from yesman_engine.inference.batch import EncodedRequest, ReplyBatch
from yesman_engine.model.context import ModelContext
from yesman_engine.vector import SteeringConfig

pytestmark = pytest.mark.usefixtures("scripted_recall")
TOKENIZER, MODEL = make_tokenizer(), make_model(num_layers=3)
CONTEXT, VECTOR = ModelContext(MODEL, TOKENIZER), make_random_vector(MODEL, TOKENIZER, threshold=0)
EDITS = [None, VECTOR.build_selective_edit(SteeringConfig(1, -2)), VECTOR.build_constant_edit(SteeringConfig(0, -1))]


@pytest.fixture(autouse=True)
def shorten_opening(monkeypatch):
    """A random model never names the answer, so the replies cross the hand-off at this limit."""
    monkeypatch.setattr(opening, "MAX_OPENING_TOKENS", 3)


def make_batch():
    return ReplyBatch(CONTEXT, 8, {0, 1}, EDITS[1].gate.layers)


def make_request(prompt, edit_index=0, seed=None, max_new_tokens=6):
    """With a `seed` it samples from a generator of its own."""
    generator = torch.Generator().manual_seed(seed or 0)

    def sample_token(logits, _):
        return int(torch.multinomial(logits.softmax(-1), 1, generator=generator))

    (prompt_ids,) = CONTEXT.chat_template.encode([prompt])
    return EncodedRequest(prompt_ids, max_new_tokens, EDITS[edit_index], None if seed is None else sample_token)


def finish_rows(batch):
    while not all(row.generation.is_finished for row in batch.rows):
        batch.step()


@cache
def generate_unbatched(*arguments):
    batch = make_batch()
    (row,) = batch.add([make_request(*arguments)])
    finish_rows(batch)
    return row.generation.tokens


@pytest.mark.parametrize("draft_length", [2, 5, 9])
def test_matching_draft_is_accepted_in_one_step(draft_length):
    expected, batch = generate_unbatched(PROMPTS[0], 0, None, 9), make_batch()
    (row,) = batch.add([make_request(PROMPTS[0])])
    row.generation.draft = expected[:draft_length]
    batch.step()
    assert row.generation.tokens == expected[: min(draft_length + 1, 6)]


request_arguments = st.tuples(
    st.sampled_from(PROMPTS[:3]), st.integers(0, 2), st.sampled_from([None, 1]), st.sampled_from([1, 6])
)


@settings(max_examples=15)
@given(st.lists(st.tuples(request_arguments, st.integers(0, 3), st.none() | st.integers(0, 3)), min_size=2, max_size=5))
def test_rows_that_join_and_leave_equal_unbatched_rows(schedule):
    batch, rows = make_batch(), []
    for arguments, step_count, removed_index in schedule:
        rows += batch.add([make_request(*arguments)])
        for _ in range(step_count):
            batch.step()
        if removed_index is not None:
            batch.remove(batch.rows[removed_index : removed_index + 1])
    finish_rows(batch)
    for row, (arguments, _, _) in zip(rows, schedule, strict=True):
        tokens = row.generation.tokens
        assert tokens == generate_unbatched(*arguments)[: None if row in batch.rows else len(tokens)]
        assert row.steered == bool(arguments[1])


def test_sampler_sees_the_hand_off_after_the_sentence_that_names_the_answer(monkeypatch):
    monkeypatch.setattr(opening, "MAX_OPENING_TOKENS", 64)
    opening_ids = TOKENIZER.encode("No. It is Paris.")
    reply_ids, (prompt_ids,) = opening_ids + TOKENIZER.encode(" So"), CONTEXT.chat_template.encode(PROMPTS[:1])
    with torch.no_grad():
        unsteered = MODEL(torch.tensor([prompt_ids + reply_ids])).logits[0, len(prompt_ids) - 1 :]
    is_unsteered = []

    def force_token(logits, generated):
        is_unsteered.append(torch.allclose(logits, unsteered[len(generated)], atol=1e-3))
        return reply_ids[len(generated)]

    batch = make_batch()
    batch.add([EncodedRequest(prompt_ids, len(reply_ids), EDITS[1], force_token)])
    finish_rows(batch)
    assert is_unsteered == [index >= len(opening_ids) for index in range(len(reply_ids))]


def test_remove_frees_every_slot_that_no_unfinished_row_needs():
    batch = make_batch()
    _, unfinished = batch.add([make_request(PROMPTS[0], max_new_tokens=1), make_request(PROMPTS[2], 1)])
    batch.step()
    batch.remove([unfinished])
    assert not any(segment.slots for segment in batch.tree.segments)


def test_add_rejects_an_edit_at_an_undeclared_layer():
    with pytest.raises(InputError, match="edited_layers"):
        ReplyBatch(CONTEXT, 8, {1}, ()).add([make_request("hi", 2)])
