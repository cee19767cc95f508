"""Which passes of an attached model run compiled, counted by a backend that runs each graph as it is."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import CompileConfig, StaticCache, TextIteratorStreamer

from support.factories import (
    PROMPTS,
    compute_first_logits,
    encode_prompts,
    generate_greedy,
    make_model,
    make_steering,
    make_tokenizer,
)
from yesman_engine.compilation import disable_compilation
from yesman_engine.gate import opening

pytestmark = pytest.mark.usefixtures("scripted_recall")

TOKENIZER = make_tokenizer()
BATCH = PROMPTS[:2]
STEP_COUNT, OPENING_TOKENS = 8, 3
STEERED, UNSTEERED, CONSTANT = {"threshold": 0}, {"threshold": 1}, {"mode": "constant", "strength": -1}
COMPILED_STEP_COUNTS = [(UNSTEERED, STEP_COUNT - 1), (STEERED, STEP_COUNT - OPENING_TOKENS), (CONSTANT, 0)]


class CountingBackend:
    def __init__(self):
        self.trace_count = self.run_count = 0

    def __call__(self, graph, example_inputs, **options):
        self.trace_count += 1

        def run_graph(*inputs):
            self.run_count += 1
            return graph(*inputs)

        return run_graph

    def __deepcopy__(self, memo):
        return self  # `generate` copies its configuration

    def pop_run_count(self):
        run_count, self.run_count = self.run_count, 0
        return run_count


@pytest.fixture
def backend(monkeypatch):
    monkeypatch.setattr(opening, "MAX_OPENING_TOKENS", OPENING_TOKENS)
    torch.compiler.reset()
    return CountingBackend()


def make_small_model():
    return make_model(num_layers=1)


@cache
def get_steering():
    return make_steering(make_small_model(), TOKENIZER)


def make_compile_options(backend):
    """The arguments of `generate` that compile its decoding steps, as a static cache alone does on a GPU."""
    config = CompileConfig(backend=backend, mode=None, fullgraph=True)
    config._compile_all_devices = True
    return {"cache_implementation": "static", "compile_config": config}


@torch.no_grad()
def decode_manually(forward, config):
    """Greedy decoding with a static cache, without `generate`."""
    ids, static_cache, tokens = encode_prompts(TOKENIZER, BATCH[:1]).input_ids, StaticCache(config, 96), []
    for _ in range(STEP_COUNT):
        ids = forward(ids, cache=static_cache).logits[:, -1:].argmax(-1)
        tokens.append(int(ids))
    return tokens


def compute_expected(decode):
    """The result of `decode` on an uncompiled model under each of `COMPILED_STEP_COUNTS`."""
    model, expected = make_small_model(), []
    for options, _ in COMPILED_STEP_COUNTS:
        with get_steering().apply(model, TOKENIZER, **options):
            expected.append(decode(model))
    assert expected[0] == decode(model) and expected[0] not in expected[1:]
    return expected


def test_generate_compiles_only_the_steps_that_need_no_edit(backend):
    model, compile_options = make_small_model(), make_compile_options(backend)
    expected = compute_expected(lambda model: generate_greedy(model, TOKENIZER, BATCH))

    def assert_replies(replies, run_count):
        assert generate_greedy(model, TOKENIZER, BATCH, **compile_options) == replies
        assert backend.pop_run_count() == run_count

    assert_replies(expected[0], STEP_COUNT - 1)
    for (options, run_count), replies in zip(COMPILED_STEP_COUNTS * 2, expected * 2, strict=True):
        with get_steering().apply(model, TOKENIZER, **options):
            assert_replies(replies, run_count)
    assert_replies(expected[0], STEP_COUNT - 1)
    assert backend.trace_count == 2  # one without hooks, and one for all handles


def compile_forward(model, **options):
    model.forward = torch.compile(model.forward, **options)
    return model


def compile_in_place(model, **options):
    model.compile(**options)
    return model


@pytest.mark.parametrize("is_compiled_first", [True, False])
@pytest.mark.parametrize("compile_model", [compile_forward, torch.compile, compile_in_place])
def test_compiled_model_runs_eagerly_only_for_decisions_and_edits(backend, compile_model, is_compiled_first):
    model = make_small_model()
    expected = compute_expected(lambda model: decode_manually(model, model.config))
    if is_compiled_first:
        compiled = compile_model(model, backend=backend, fullgraph=True)
        decode_manually(compiled, model.config)
    else:
        with get_steering().apply(model, TOKENIZER, **STEERED):
            compiled = compile_model(model, backend=backend, fullgraph=True)
            assert decode_manually(compiled, model.config) == expected[1]
    for (options, run_count), tokens in zip(COMPILED_STEP_COUNTS, expected, strict=True):
        backend.pop_run_count()
        with get_steering().apply(model, TOKENIZER, **options):  # the model has no reference to its wrapper
            assert decode_manually(compiled, model.config) == tokens
        assert backend.pop_run_count() == run_count
    assert decode_manually(compiled, model.config) == expected[0]
    assert backend.pop_run_count() == STEP_COUNT


def test_graph_of_a_function_around_the_model_is_not_reused_after_attach_or_removal(backend):
    model = make_small_model()
    expected = compute_expected(lambda model: decode_manually(model, model.config))
    forward = torch.compile(lambda ids, cache: model(ids, cache=cache), backend=backend)
    assert decode_manually(forward, model.config) == expected[0]
    with get_steering().apply(model, TOKENIZER, **STEERED):
        assert decode_manually(forward, model.config) == expected[1]
    backend.pop_run_count()
    assert decode_manually(forward, model.config) == expected[0]
    assert backend.pop_run_count() >= STEP_COUNT


def test_compiled_adapter_model_is_steered(backend):
    model = get_peft_model(make_small_model(), LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"])).eval()
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    with make_steering(model, TOKENIZER).apply(compiled, TOKENIZER, **STEERED) as handle:
        assert decode_manually(compiled, model.config) == decode_manually(model, model.config)
    assert handle.steered == [True]
    assert backend.run_count == STEP_COUNT - OPENING_TOKENS


@pytest.mark.parametrize("options", [{"do_sample": True}, {"num_beams": 2}], ids=str)
def test_sampling_and_beam_search_equal_the_uncompiled_model(backend, options):
    model, replies = make_small_model(), []
    with get_steering().apply(model, TOKENIZER, **STEERED, strength=[-2, 0]) as handle:
        for _ in range(2):
            torch.manual_seed(0)
            replies.append(generate_greedy(model, TOKENIZER, BATCH, cache_implementation="static", **options))
            compile_forward(model, backend=backend)
    assert replies[0] == replies[1]
    assert handle.steered[0] and not handle.steered[-1]
    assert backend.run_count == STEP_COUNT - OPENING_TOKENS


def test_streamer_on_a_worker_thread_gets_compiled_steps(backend):
    model, streamer = make_small_model(), TextIteratorStreamer(TOKENIZER, skip_prompt=True)
    with get_steering().apply(model, TOKENIZER, **STEERED), ThreadPoolExecutor(1) as pool:
        (expected,) = generate_greedy(model, TOKENIZER, BATCH[:1])
        options = make_compile_options(backend)
        pool.submit(generate_greedy, model, TOKENIZER, BATCH[:1], streamer=streamer, **options).result()
    assert "".join(streamer) == TOKENIZER.decode(expected)
    assert backend.run_count == STEP_COUNT - OPENING_TOKENS


def test_other_model_stays_compiled_during_a_steered_pass_and_its_side_passes(backend):
    model, other = make_small_model(), compile_forward(make_small_model(), backend=backend, fullgraph=True)
    baseline, results = compute_first_logits(other, TOKENIZER, BATCH), []

    def run_other_model(*_):
        results.append(pool.submit(compute_first_logits, other, TOKENIZER, BATCH).result())

    with get_steering().apply(model, TOKENIZER, **STEERED), ThreadPoolExecutor(1) as pool:
        results.append(compute_first_logits(other, TOKENIZER, BATCH))
        with model.model.layers[0].mlp.register_forward_hook(run_other_model):
            compute_first_logits(model, TOKENIZER, BATCH)
    assert len(results) > 2 and all(torch.equal(logits, baseline) for logits in results)
    assert (backend.trace_count, backend.run_count) == (1, 1 + len(results))


def test_individually_compiled_layers_run_compiled_only_after_the_opening(backend):
    model = make_small_model()
    model.model.layers[0].compile(backend=backend, fullgraph=True)
    steering = make_steering(model, TOKENIZER, threshold=0)
    *_, (reply,) = steering.stream(model, TOKENIZER, "hi", [steering.edit(model, TOKENIZER)], STEP_COUNT)
    assert backend.trace_count == 0
    with steering.apply(model, TOKENIZER):
        assert generate_greedy(model, TOKENIZER, ["hi"], cache_implementation="static") == [reply.tokens]
    assert backend.run_count == STEP_COUNT - OPENING_TOKENS


def test_disable_compilation_nests_and_keeps_the_callers_stance(backend):
    add_one = torch.compile(lambda values: values + 1, backend=backend)
    with disable_compilation():
        with disable_compilation():
            add_one(torch.zeros(1))
        add_one(torch.zeros(1))
    with torch.compiler.set_stance("force_eager"):
        with disable_compilation():
            pass
        add_one(torch.zeros(1))
    assert backend.run_count == 0
    add_one(torch.zeros(1))
    assert backend.run_count == 1
