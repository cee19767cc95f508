"""Packed weights and the fused layer equal the plain model, which is the fallback."""

import pytest
import torch

from support.factories import PROMPTS, generate_reference, make_model, make_tokenizer
from yesman import load_model
from yesman_engine.cpu import onednn
from yesman_engine.cpu.fused_layer import select_layer_forward
from yesman_engine.cpu.packing import PackedLinear
from yesman_engine.inference.runner import Capture, Request, Runner
from yesman_engine.model.chat_template import ChatTemplate
from yesman_engine.model.context import ModelContext
from yesman_engine.model.fingerprint import compute_fingerprint
from yesman_engine.model.model_view import inspect_model

TOKENIZER = make_tokenizer()
REQUESTS = [Request(prompt) for prompt in PROMPTS]


def make_plain_and_packed_models(directory, family="llama", **options):
    plain = make_model(family, intermediate_size=256, **options)
    with torch.no_grad():
        for weight in plain.parameters():
            if weight.ndim == 1:  # biases start at 0 and norms at 1, where leaving them out would not show
                weight += 0.2 * torch.randn_like(weight)
    plain.save_pretrained(directory)
    TOKENIZER.save_pretrained(directory)
    packed, _ = load_model(str(directory), "cpu", "float32")
    if not isinstance(packed.lm_head, PackedLinear):
        pytest.skip("weights are packed on x86 only")
    return plain, packed


@pytest.mark.parametrize(
    ("family", "options", "fused"),
    [
        ("llama", {"tie_word_embeddings": True}, True),
        ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}, True),
        ("qwen2", {}, True),
        ("mistral", {"sliding_window": 7}, True),
        ("llama", {"hidden_act": "gelu"}, False),
        ("qwen3", {}, False),
    ],
)
def test_packed_model_equals_the_plain_model(tmp_path, family, options, fused):
    plain, packed = make_plain_and_packed_models(tmp_path, family, **options)
    assert (select_layer_forward(inspect_model(packed), 0) is not packed.model.layers[0]) == fused
    packed_replies, plain_replies = (
        Runner(ModelContext(model, TOKENIZER)).run(REQUESTS, 8, Capture(range(6), "turn")) for model in (packed, plain)
    )
    assert (
        [reply.tokens for reply in packed_replies]
        == generate_reference(plain, PROMPTS)
        == generate_reference(packed, PROMPTS)
    )
    for first, second in zip(packed_replies, plain_replies, strict=True):
        torch.testing.assert_close(first.states, second.states, atol=1e-3, rtol=1e-3)
    assert (
        compute_fingerprint(packed, ChatTemplate(TOKENIZER)).name
        == compute_fingerprint(plain, ChatTemplate(TOKENIZER)).name
    )


def test_forward_hook_inside_a_packed_layer_is_called(tmp_path):
    plain, packed = make_plain_and_packed_models(tmp_path)
    before = generate_reference(plain, PROMPTS)
    for model in (plain, packed):
        model.model.layers[2].mlp.register_forward_hook(lambda _module, _inputs, output: -output)
    assert (
        [reply.tokens for reply in Runner(ModelContext(packed, TOKENIZER)).run(REQUESTS, 8)]
        == generate_reference(plain, PROMPTS)
        != before
    )


@pytest.fixture
def clear_capability_cache():
    onednn.is_onednn_supported.cache_clear()
    yield
    onednn.is_onednn_supported.cache_clear()


def raise_runtime_error(*_):
    raise RuntimeError("The operator's schema changed.")


@pytest.mark.usefixtures("clear_capability_cache")
@pytest.mark.parametrize(
    ("target", "replacement"),
    [
        ("torch.cpu._is_avx512_bf16_supported", None),
        ("torch.ops.mkldnn._reorder_linear_weight", raise_runtime_error),
        ("torch.ops.mkldnn._linear_pointwise", object()),
        ("torch.ops.mkldnn._linear_pointwise.binary", lambda inputs, *_: inputs),
    ],
    ids=["not callable", "raises", "missing overload", "wrong result"],
)
def test_load_model_falls_back_to_plain_layers_when_a_private_api_fails(tmp_path, monkeypatch, target, replacement):
    plain = make_model("llama", num_layers=2)
    plain.save_pretrained(tmp_path)
    TOKENIZER.save_pretrained(tmp_path)
    monkeypatch.setattr(target, replacement)
    loaded, _ = load_model(str(tmp_path), "cpu")
    assert loaded.dtype == torch.float32
    assert not any(isinstance(module, PackedLinear) for module in loaded.modules())
    replies = Runner(ModelContext(loaded, TOKENIZER)).run(REQUESTS, 8)
    assert [reply.tokens for reply in replies] == generate_reference(plain, PROMPTS)
