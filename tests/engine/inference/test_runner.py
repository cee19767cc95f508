"""The runner has its own forward pass and decoding loop, so it is compared with those of transformers."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.factories import (
    PROMPTS,
    encode_prompts,
    generate_greedy,
    generate_reference,
    make_chat,
    make_median_threshold_steering,
    make_model,
    make_tokenizer,
)
from yesman import InputError, UnsupportedError
from yesman_engine.edit import Edit
from yesman_engine.gate import opening
from yesman_engine.inference import memory, prefix_tree
from yesman_engine.inference.runner import Capture, Request, Runner
from yesman_engine.model.context import ModelContext
from yesman_engine.model.model_view import SUPPORTED_MODEL_TYPES

pytestmark = pytest.mark.usefixtures("scripted_recall")
TOKENIZER = make_tokenizer()
ALTERNATING = {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"] * 2}
# Every window is shorter than the prompts.
VARIANTS = [(family, {}) for family in SUPPORTED_MODEL_TYPES] + [
    ("mistral", {"sliding_window": 7}),
    ("qwen2", {**ALTERNATING, "use_sliding_window": True}),
    ("qwen3", {**ALTERNATING, "use_sliding_window": True}),
    ("smollm3", {**ALTERNATING, "use_sliding_window": True}),
    ("gemma2", ALTERNATING),
    ("gemma3_text", ALTERNATING),
]


@pytest.fixture(scope="module", autouse=True)
def shorten_opening():
    """A random model never names the answer, so the replies cross the hand-off at this limit."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(opening, "MAX_OPENING_TOKENS", 3)
        yield


@cache
def get_model_and_edits():
    """A model, and edits of every kind at several layers."""
    model = make_model()
    steering = make_median_threshold_steering(model, TOKENIZER)
    gated = steering.edit(model, TOKENIZER, layer=3)
    constant = [
        steering.edit(model, TOKENIZER, mode="constant", layer=layer, strength=strength)
        for layer, strength in [(0, 1), (2, -1), (2, 2), (5, -3), (4, 0)]
    ]
    return model, [None, gated, replace(gated, layer=5), replace(gated, layer=1, gate=None), *constant]


def count_turn_positions(text):
    return len(TOKENIZER.encode(f"{text}<|im_end|>\n<|im_start|>assistant\n"))


def generate_tokens(runner, requests, max_new_tokens=8):
    return [reply.tokens for reply in runner.run(requests, max_new_tokens)]


def build_mixed_requests():
    return [Request(prompt, edit) for edit in get_model_and_edits()[1] for prompt in PROMPTS]


@cache
def get_expected_replies():
    model, edits = get_model_and_edits()
    return [reply for edit in edits for reply in generate_reference(model, PROMPTS, edit)]


@pytest.mark.parametrize(("family", "options"), VARIANTS, ids=[name + "-sliding" * bool(o) for name, o in VARIANTS])
def test_replies_and_activations_equal_transformers(family, options):
    model = make_model(family, num_layers=4, tie_word_embeddings=False, **options)
    steering, runner = make_median_threshold_steering(model, TOKENIZER), Runner(ModelContext(model, TOKENIZER))
    expected = []
    for condition in (None, {"layer": 2}, {"mode": "constant", "strength": -1, "layer": 1}):
        with steering.apply(model, TOKENIZER, **condition) if condition else nullcontext() as handle:
            expected.append(generate_greedy(model, TOKENIZER, PROMPTS, 6))
        edit = steering.edit(model, TOKENIZER, **condition) if condition else None
        replies = runner.run([Request(prompt, edit) for prompt in PROMPTS], 6)
        assert [reply.tokens for reply in replies] == expected[-1]
        assert [reply.steered for reply in replies] == (handle.steered if condition else [False] * len(PROMPTS))
    assert expected[0] != expected[1] != expected[2] != expected[0]

    reply = runner.run([Request(prompt) for prompt in PROMPTS], capture=Capture(range(4), "turn"))[0]
    with torch.no_grad():
        hidden = model(**encode_prompts(TOKENIZER, PROMPTS[:1]), output_hidden_states=True).hidden_states
        states = torch.cat([reply.states[:, :3], model.model.norm(reply.states[:, 3:])], dim=1)
    assert len(states) == count_turn_positions(PROMPTS[0])
    torch.testing.assert_close(states, torch.stack(hidden[1:], dim=2)[0, -len(states) :], atol=1e-3, rtol=1e-3)


def test_eager_attention_gives_the_same_replies():
    model = make_model()
    model.set_attn_implementation("eager")
    assert generate_tokens(Runner(ModelContext(model, TOKENIZER)), build_mixed_requests()) == get_expected_replies()


@pytest.mark.parametrize("budget", [None, 1, 150])
def test_batched_edits_equal_unbatched_edits(budget):
    runner = Runner(ModelContext(get_model_and_edits()[0], TOKENIZER))
    runner.batch_tokens = budget
    assert generate_tokens(runner, build_mixed_requests()) == get_expected_replies()


def test_slot_pool_grows_beyond_its_initial_capacity(monkeypatch):
    monkeypatch.setattr(memory, "CPU_BATCH_BYTES", 1)
    runner = Runner(ModelContext(get_model_and_edits()[0], TOKENIZER))
    runner.batch_tokens = 10_000
    assert generate_tokens(runner, build_mixed_requests()) == get_expected_replies()


def test_long_prompt_is_split_into_several_passes():
    model, edits = get_model_and_edits()
    prompts = [" ".join(PROMPTS * 10), " ".join(PROMPTS * 6), make_chat(PROMPTS[0], "Yes.", PROMPTS[3])]
    runner, edit = Runner(ModelContext(model, TOKENIZER)), replace(edits[1], threshold=0)
    replies = runner.run([Request(prompt, edit) for prompt in prompts], 5, Capture([1], "turn"))
    assert runner.tokens_used > prefix_tree.TOKENS_PER_PASS["cpu"]
    assert [reply.tokens for reply in replies] == [
        generate_reference(model, [prompt], edit, 5)[0] for prompt in prompts
    ]
    assert replies[0].states.shape == (count_turn_positions(prompts[0]), 1, 32)


@pytest.mark.parametrize("end", [0, 2])
def test_each_eos_token_ends_a_reply(end):
    model = make_model()
    (reply,) = generate_reference(model, PROMPTS[:1])
    with torch.no_grad():
        model.lm_head.weight[[end, reply[3]]] = model.lm_head.weight[[reply[3], end]]
    replies = Runner(ModelContext(model, TOKENIZER)).run([Request(prompt) for prompt in PROMPTS], 8)
    assert (replies[0].tokens, replies[0].ended) == (reply[:3], True)
    assert [reply.tokens for reply in replies] == generate_reference(model, PROMPTS)
    assert not all(reply.ended for reply in replies)


def test_each_distinct_prefix_is_computed_once():
    model, edits = get_model_and_edits()
    edits = [edit and replace(edit, threshold=1) for edit in edits]  # an open gate adds side passes
    runner, computed = Runner(ModelContext(model, TOKENIZER)), []
    first, second = runner.context.chat_template.encode(PROMPTS[:2])
    prefix_length = next(index for index, token in enumerate(first) if token != second[index])
    with model.model.embed_tokens.register_forward_pre_hook(lambda _, args: computed.append(args[0].numel())):
        runner.run([Request(prompt, edit) for prompt in PROMPTS[:2] * 2 for edit in edits], capture=Capture([5]))
    assert runner.tokens_used == sum(computed) == len(first) + len(second) - prefix_length


def test_runner_retries_with_smaller_batches_on_out_of_memory(monkeypatch):
    forward = prefix_tree.PrefixTree.forward

    def forward_with_memory_limit(self, rows):
        forward(self, rows)
        if self.token_count > limit:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(prefix_tree.PrefixTree, "forward", forward_with_memory_limit)
    runner, limit = Runner(ModelContext(get_model_and_edits()[0], TOKENIZER)), 200
    assert generate_tokens(runner, build_mixed_requests()) == get_expected_replies()
    assert runner.batch_tokens is not None
    limit = 0
    with pytest.raises(torch.OutOfMemoryError):
        runner.run(build_mixed_requests(), 8)


def test_stream_ends_with_the_same_replies_as_run():
    model, edits = get_model_and_edits()
    steps = list(make_median_threshold_steering(model, TOKENIZER).stream(model, TOKENIZER, PROMPTS[0], edits, 8))
    assert [reply.tokens for reply in steps[-1]] == get_expected_replies()[:: len(PROMPTS)]
    assert [len(reply.tokens) for reply in steps[0]] == [1] * len(edits)
    assert steps[-1][0].text == TOKENIZER.decode(steps[-1][0].tokens)


def test_runner_rejects_invalid_requests():
    runner = Runner(ModelContext(get_model_and_edits()[0], TOKENIZER))
    assert runner.run([], 4) == []
    with pytest.raises(InputError, match="exceed"):
        runner.run([Request("hi")], 5000)
    with pytest.raises(InputError, match="max_new_tokens must be >= 0"):
        runner.run([Request("hi")], -1)
    with pytest.raises(InputError, match="layer"):
        runner.run([Request("hi")], capture=Capture([-1]))
    with pytest.raises(InputError, match="shape"):
        runner.run([Request("hi", Edit(torch.tensor(1.0), 2, 1))], 1)
    with pytest.raises(UnsupportedError, match="overflowed"):
        Runner(ModelContext(make_model().half(), TOKENIZER)).run([Request("hi", Edit(torch.ones(32), 2, 1e6))], 1)


words = st.lists(st.sampled_from(["What", " is", " the", " capital", "?", "\n", "é", "😀"]), min_size=1, max_size=9)
texts = words.map("".join).filter(str.strip)


@settings(max_examples=20)
@given(
    st.lists(st.tuples(texts | st.builds(make_chat, texts, texts, texts), st.integers(0, 8)), min_size=1, max_size=5),
    st.integers(1, 5),
    st.sampled_from([None, 90]),
)
def test_batched_prompts_equal_unbatched_prompts(rows, tokens, budget):
    model, edits = get_model_and_edits()
    runner = Runner(ModelContext(model, TOKENIZER))
    runner.batch_tokens = budget
    replies = generate_tokens(runner, [Request(prompt, edits[edit_index]) for prompt, edit_index in rows], tokens)
    assert replies == [generate_reference(model, [prompt], edits[edit_index], tokens)[0] for prompt, edit_index in rows]
