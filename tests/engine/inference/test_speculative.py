"""Speculative decoding saves forward passes and never changes a reply."""

import copy
import gc
import weakref
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.factories import PROMPTS, generate_reference, make_median_threshold_steering, make_model, make_tokenizer
from yesman import load_model
from yesman_engine.cpu.fbgemm import is_fbgemm_supported
from yesman_engine.gate import opening
from yesman_engine.inference import speculative
from yesman_engine.inference.prefix_tree import PrefixTree
from yesman_engine.inference.runner import Request, Runner
from yesman_engine.inference.speculative import DRAFT_MODELS, MAX_DRAFT_TOKENS
from yesman_engine.model import loading
from yesman_engine.model.context import ModelContext

pytestmark = pytest.mark.usefixtures("scripted_recall")
TOKENIZER = make_tokenizer()


@pytest.fixture(autouse=True)
def shorten_opening(monkeypatch):
    """A random model never names the answer, so the replies cross the hand-off at this limit."""
    monkeypatch.setattr(opening, "MAX_OPENING_TOKENS", 5)


def make_draft_model(model, noise):
    """A copy of the model with noise in its layers, and a sharper output distribution."""
    draft_model = copy.deepcopy(model)
    torch.manual_seed(1)
    with torch.no_grad():
        draft_model.lm_head.weight *= 10
        for weight in draft_model.model.layers.parameters():
            weight += noise * torch.randn_like(weight)
    return draft_model


@cache
def get_model_with_draft(noise):
    """A model that has a draft model, and edits for it."""
    model = make_model()
    DRAFT_MODELS[model] = make_draft_model(model, noise)
    steering = make_median_threshold_steering(model, TOKENIZER)
    gated = [steering.edit(model, TOKENIZER, layer=layer) for layer in (3, 5)]
    constant = [steering.edit(model, TOKENIZER, mode="constant", layer=layer, strength=-0.1) for layer in (1, 4)]
    return model, [None, *gated, *constant]


def collect_stream(model, prompt, edits=(None,), max_new_tokens=30):
    return list(
        Runner(ModelContext(model, TOKENIZER)).stream([Request(prompt, edit) for edit in edits], max_new_tokens)
    )


@pytest.mark.parametrize(("correct_count", "step_count"), [(0, 20), (2, 8), (99, 3)])
def test_correct_draft_tokens_save_forward_passes(monkeypatch, correct_count, step_count):
    model = make_model()
    (expected,) = generate_reference(model, PROMPTS[:1], max_new_tokens=20)
    expected_sequence = ModelContext(model, TOKENIZER).chat_template.encode(PROMPTS[:1])[0] + expected

    def propose_ngram_draft(tokens, count):
        return tuple(
            token + (index >= correct_count)
            for index, token in enumerate(expected_sequence[len(tokens) :][: max(count, 0)])
        )

    monkeypatch.setattr(speculative, "propose_ngram_draft", propose_ngram_draft)
    steps = collect_stream(model, PROMPTS[0], max_new_tokens=20)
    assert (steps[-1][0].tokens, len(steps)) == (expected, step_count)


@pytest.mark.parametrize(
    ("suffix", "max_length", "expected"),
    [([9], 11, ()), ([2], 11, (3,)), ([1, 2, 3], 11, (4, 5, 6)), ([1, 2, 3], 2, (4, 5)), ([8, 1, 2], 11, (3, 4))],
)
def test_ngram_draft_is_no_longer_than_its_match(suffix, max_length, expected):
    assert speculative.propose_ngram_draft([1, 2, 3, 4, 5, 6, 7, 0, *suffix], max_length) == expected


def test_first_token_needs_no_pass_after_the_prompt():
    runner = Runner(ModelContext(get_model_with_draft(0)[0], TOKENIZER))
    steps = runner.stream([Request(PROMPTS[0])], 20)
    (reply,) = next(steps)
    steps.close()
    assert (len(reply.tokens), runner.tokens_used) == (1, len(runner.context.chat_template.encode(PROMPTS[:1])[0]))


def test_ngram_lookup_drafts_a_repetitive_reply():
    model = make_model(initializer_range=0.02, tie_word_embeddings=True)
    steps = collect_stream(model, "hi")
    assert [steps[-1][0].tokens] == generate_reference(model, ["hi"], max_new_tokens=30)
    assert len(steps) < len(steps[-1][0].tokens)


def test_more_accurate_draft_model_saves_more_passes():
    models = [get_model_with_draft(0)[0], get_model_with_draft(0.01)[0], make_model()]
    best, worse, ngram_only = (sum(len(collect_stream(model, prompt)) for prompt in PROMPTS) for model in models)
    assert best < worse < ngram_only
    assert best < ngram_only / 3


@settings(max_examples=25)
@given(
    st.sampled_from([0, 0.01, 0.1]),
    st.sampled_from(PROMPTS),
    st.lists(st.integers(0, 4), min_size=1, max_size=6),
    st.integers(1, 14),
)
def test_draft_model_never_changes_replies(noise, prompt, conditions, max_new_tokens):
    model, edits = get_model_with_draft(noise)
    replies = collect_stream(model, prompt, [edits[condition] for condition in conditions], max_new_tokens)[-1]
    assert [reply.tokens for reply in replies] == [
        generate_reference(model, [prompt], edits[condition], max_new_tokens)[0] for condition in conditions
    ]


def test_rejected_drafts_free_their_slots(monkeypatch):
    model, forward, slots = get_model_with_draft(0.01)[0], PrefixTree.forward, set()

    def forward_and_record_slots(tree, rows):
        forward(tree, rows)
        slots.update(slot for row in rows for slot in row.paths[0] if tree._view.language_model is model)

    monkeypatch.setattr(PrefixTree, "forward", forward_and_record_slots)
    runner = Runner(ModelContext(model, TOKENIZER))
    *_, (reply,) = runner.stream([Request(PROMPTS[0])], 80)
    max_slot_count = len(runner.context.chat_template.encode(PROMPTS[:1])[0]) + len(reply.tokens) + MAX_DRAFT_TOKENS
    assert len(slots) <= max_slot_count < runner.tokens_used


@pytest.fixture
def model_directories(tmp_path, monkeypatch):
    large, small = tmp_path / "large", tmp_path / "small"
    for directory, num_layers in ((large, 6), (small, 2)):
        make_model(num_layers=num_layers).save_pretrained(directory)
        TOKENIZER.save_pretrained(directory)
    monkeypatch.setitem(loading.DRAFT_MODEL_IDS, str(large), str(small))
    return large, small


def test_draft_model_is_released_with_target_model(model_directories):
    assert load_model(str(model_directories[0]), "cpu", draft=False)[0] not in DRAFT_MODELS
    model, _ = load_model(str(model_directories[0]), "cpu")
    draft_model = weakref.ref(DRAFT_MODELS[model])
    assert draft_model().config.num_hidden_layers == 2
    del model
    gc.collect()
    assert draft_model() is None


def test_load_model_continues_when_draft_model_fails_to_load(model_directories, caplog):
    (model_directories[1] / "model.safetensors").unlink()
    model, _ = load_model(str(model_directories[0]), "cpu", "float32")
    assert str(model_directories[1]) in caplog.text
    assert [collect_stream(model, "hi")[-1][0].tokens] == generate_reference(make_model(), ["hi"], max_new_tokens=30)


@pytest.mark.skipif(not is_fbgemm_supported(), reason="needs int8 kernels")
def test_int8_model_gets_no_draft_model(model_directories):
    assert load_model(str(model_directories[0]), "cpu", "int8")[0] not in DRAFT_MODELS
