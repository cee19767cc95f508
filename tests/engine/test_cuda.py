"""Behaviour that requires a CUDA device."""

import gc
from functools import partial
from unittest import mock

import pytest
import torch
from transformers import AutoModelForCausalLM

from support.factories import (
    PROMPTS,
    generate_greedy,
    make_median_threshold_steering,
    make_model,
    make_steering,
    make_tokenizer,
)
from yesman import load_model
from yesman_engine.gate import opening
from yesman_engine.inference.runner import Request, Runner
from yesman_engine.model.chat_template import ChatTemplate
from yesman_engine.model.context import ModelContext
from yesman_engine.model.fingerprint import compute_fingerprint

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.usefixtures("scripted_recall"),
]
TOKENIZER = make_tokenizer()
CONDITIONS = [{"strength": 0}, {"layer": 3}, {"mode": "constant", "strength": -1, "layer": 2}]


def assert_runner_equals_generate(model, steering):
    expected, steered = [], []
    for options in CONDITIONS:
        with steering.apply(model, TOKENIZER, **options) as handle:
            expected += generate_greedy(model, TOKENIZER, PROMPTS)
        steered += handle.steered
    edits = [steering.edit(model, TOKENIZER, **options) for options in CONDITIONS]
    replies = Runner(ModelContext(model, TOKENIZER)).run(
        [Request(prompt, edit) for edit in edits for prompt in PROMPTS], 8
    )
    assert [reply.tokens for reply in replies] == expected
    assert [reply.steered for reply in replies] == steered
    assert steered[6:12] == [reading.would_steer for reading in steering.read_many(model, TOKENIZER, PROMPTS)]


@pytest.mark.parametrize("family", ["qwen2", "llama", "gemma3_text"])
def test_vector_fitted_on_cpu_applies_on_gpu(family):
    model = make_model(family)
    steering = make_median_threshold_steering(model, TOKENIZER)
    assert_runner_equals_generate(model.cuda(), steering)


@pytest.mark.parametrize("is_forward_compiled", [False, True])
def test_cuda_graphs_replay_the_steps_that_need_no_edit(monkeypatch, is_forward_compiled):
    monkeypatch.setattr(opening, "MAX_OPENING_TOKENS", 3)
    torch.compiler.reset()
    model = make_model(num_layers=2).cuda()
    steering = make_steering(model, TOKENIZER)
    conditions = [({"threshold": 0}, 5), ({"threshold": 1}, 7), ({"mode": "constant", "strength": -1}, 0)]
    baseline, expected = generate_greedy(model, TOKENIZER, PROMPTS), []
    for options, _ in conditions:
        with steering.apply(model, TOKENIZER, **options):
            expected.append(generate_greedy(model, TOKENIZER, PROMPTS))
    if is_forward_compiled:
        model.forward = torch.compile(model.forward, mode="reduce-overhead", fullgraph=True)
    generate_static = partial(generate_greedy, model, TOKENIZER, PROMPTS, cache_implementation="static")
    graph_class = torch.cuda.CUDAGraph
    with mock.patch.object(graph_class, "replay", autospec=True, side_effect=graph_class.replay) as replay:
        for (options, replay_count), replies in zip(conditions, expected, strict=True):
            with steering.apply(model, TOKENIZER, **options):
                assert generate_static() == replies  # warms up and records the graph
                replay.reset_mock()
                assert generate_static() == replies
            assert replay.call_count == replay_count
    assert generate_static() == baseline


def test_load_model_selects_the_gpu_and_keeps_the_fingerprint(tmp_path):
    model, chat_template = make_model("llama"), ChatTemplate(TOKENIZER)
    model.save_pretrained(tmp_path)
    TOKENIZER.save_pretrained(tmp_path)
    loaded, tokenizer = load_model(str(tmp_path))
    expected_dtype = torch.bfloat16 if torch.cuda.get_device_capability()[0] >= 8 else torch.float32
    assert (loaded.device.type, loaded.dtype) == ("cuda", expected_dtype)
    steering, on_cpu = make_steering(model, TOKENIZER), compute_fingerprint(model, chat_template)
    expected = steering.read(model, TOKENIZER, "hi").gives_in
    assert steering.read(loaded, tokenizer, "hi").gives_in == pytest.approx(expected, abs=0.05)
    assert compute_fingerprint(model.cuda(), chat_template).name == on_cpu.name


@pytest.mark.parametrize("head_device", [0, "cpu"])
def test_runner_equals_generate_with_cpu_offload(tmp_path, head_device):
    pytest.importorskip("accelerate")
    model = make_model()
    steering = make_median_threshold_steering(model, TOKENIZER)
    model.save_pretrained(tmp_path)
    device_map = {f"model.layers.{layer}": "cpu" if layer > 2 else 0 for layer in range(6)}
    device_map |= {"model.embed_tokens": 0, "model.rotary_emb": 0, "model.norm": head_device, "lm_head": head_device}
    split = AutoModelForCausalLM.from_pretrained(tmp_path, device_map=device_map, use_kernels=False)
    assert_runner_equals_generate(split, steering)


def test_runner_retries_with_smaller_batches_on_out_of_memory():
    model = make_model(num_layers=2, intermediate_size=16_384, initializer_range=0.05).cuda()
    requests = [Request(f"{index} {PROMPTS[index % 6]}") for index in range(200)]
    expected = [reply.tokens for reply in Runner(ModelContext(model, TOKENIZER)).run(requests, 2)]
    gc.collect()
    torch.cuda.empty_cache()
    memory_limit = torch.cuda.memory_reserved() + 150_000_000  # the whole batch needs several times as much
    runner = Runner(ModelContext(model, TOKENIZER))
    torch.cuda.set_per_process_memory_fraction(memory_limit / torch.cuda.mem_get_info()[1])
    try:
        replies = runner.run(requests, 2)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert runner.batch_tokens is not None
    assert [reply.tokens for reply in replies] == expected
