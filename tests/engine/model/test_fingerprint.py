"""A fingerprint is invariant to dtype and directory, and sensitive to weights, adapters and template."""

import copy
import json
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from support.factories import QWEN_TEMPLATE, make_model, make_tokenizer
from yesman_engine.model.chat_template import ChatTemplate
from yesman_engine.model.fingerprint import compute_fingerprint

CHAT_TEMPLATE = ChatTemplate(make_tokenizer())
DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def fingerprints_match(first, second):
    one, other = compute_fingerprint(first, CHAT_TEMPLATE), compute_fingerprint(second, CHAT_TEMPLATE)
    assert one.matches(other) == other.matches(one)
    return one.matches(other)


@pytest.mark.parametrize("saved", DTYPES, ids=str)
def test_fingerprint_is_invariant_to_dtype_and_directory(tmp_path, saved):
    make_model(num_layers=2, initializer_range=0.002).to(saved).save_pretrained(tmp_path)
    models = [AutoModelForCausalLM.from_pretrained(tmp_path, dtype=dtype) for dtype in DTYPES]
    assert all(fingerprints_match(first, second) for first in models for second in models)


@pytest.mark.parametrize(
    ("family", "name"), [("llama", "5b7dbb8fa149c0c3-a3cad52d0c64"), ("qwen2", "4dbe80aa9e96ed63-840505a3684d")]
)
def test_fingerprint_value_is_stable_across_releases(family, name):
    model = make_model(family, num_layers=2)
    for weight in model.parameters():
        weight.data = (torch.arange(weight.numel()) % 251 / 256).view_as(weight)
    assert compute_fingerprint(model, CHAT_TEMPLATE).name == name


def test_other_weights_configuration_or_template_do_not_match():
    model = make_model()
    assert fingerprints_match(model, make_model())
    assert not fingerprints_match(model, make_model(seed=1))
    assert not fingerprints_match(model, make_model(num_layers=5))
    assert not fingerprints_match(model, make_model(rope_parameters={"rope_type": "default", "rope_theta": 5e5}))
    other = ChatTemplate(make_tokenizer(QWEN_TEMPLATE.replace("helpful", "terse")))
    assert not compute_fingerprint(model, CHAT_TEMPLATE).matches(compute_fingerprint(model, other))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_fingerprint_detects_a_small_change_in_one_weight(dtype):
    base = make_model(initializer_range=0.02).bfloat16()
    tuned = copy.deepcopy(base).float()
    weight = tuned.model.layers[4].mlp.down_proj.weight
    weight.data += 2e-5 * torch.randn_like(weight).sign()
    assert not fingerprints_match(base, tuned.to(dtype))


def test_fingerprint_includes_only_active_adapters():
    base = make_model()
    options = {"target_modules": ["q_proj", "v_proj"], "init_lora_weights": False}
    adapted = get_peft_model(make_model(), LoraConfig(**options))
    first = compute_fingerprint(adapted, CHAT_TEMPLATE)
    assert not fingerprints_match(base, adapted)
    with adapted.disable_adapter():
        assert fingerprints_match(base, adapted)
    adapted.add_adapter("second", LoraConfig(**options))
    assert first.matches(compute_fingerprint(adapted, CHAT_TEMPLATE))
    adapted.set_adapter("second")
    assert not first.matches(compute_fingerprint(adapted, CHAT_TEMPLATE))
    adapted.merge_adapter()
    merged = compute_fingerprint(adapted, CHAT_TEMPLATE)
    assert not fingerprints_match(base, adapted)
    assert merged.matches(compute_fingerprint(adapted.unload(), CHAT_TEMPLATE))


def test_fingerprint_includes_persistent_buffers():
    """As in GPTQ and AWQ layers."""
    first, second = make_model(), make_model()
    for value, model in enumerate([first, second]):
        linear = model.model.layers[0].mlp.up_proj
        del linear.weight
        linear.register_buffer("qweight", torch.full((64, 4), value, dtype=torch.int32))
    assert not fingerprints_match(first, second)


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}


def compute_tiny_fingerprint(family, **options):
    return compute_fingerprint(make_model(family, num_layers=2, **copy.deepcopy(options)), CHAT_TEMPLATE)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("qwen2", {"rope_parameters": YARN}),
        ("qwen2", {"rms_norm_eps": 0.1}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
        ("llama", {"hidden_act": "gelu"}),
        ("mistral", {"sliding_window": 4}),
        ("granite", {"residual_multiplier": 0.2}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("gemma3_text", {"layer_types": ["full_attention"] * 2}),
        ("smollm3", {"no_rope_layers": [0, 0]}),
    ],
)
def test_fingerprint_covers_config_values_that_change_activations(family, options):
    base, changed = compute_tiny_fingerprint(family), compute_tiny_fingerprint(family, **options)
    assert base.digest == changed.digest and not base.matches(changed) and not changed.matches(base)
    assert (base.name == changed.name) == ("rope_parameters" not in options)
    assert changed.matches(replace(changed, config=json.loads(json.dumps(changed.config)) | {"new_key": 1}))


@pytest.mark.parametrize(
    ("family", "rope_parameters", "is_native"),
    [
        ("qwen2", None, True),
        ("qwen2", YARN, False),
        ("llama", {"rope_type": "linear", "factor": 2.0}, False),
        ("llama", YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}, True),
        ("gemma3_text", {"full_attention": {"rope_type": "linear", "factor": 8.0}, "sliding_attention": {}}, True),
    ],
)
def test_fingerprint_without_config_matches_only_native_rope_scaling(family, rope_parameters, is_native):
    options = {"layer_types": ["sliding_attention", "full_attention"]} if family == "gemma3_text" else {}
    current = compute_tiny_fingerprint(family, rope_parameters=rope_parameters, **options)
    stored = replace(current, config=None)
    assert stored.matches(current) == current.matches(stored) == (stored.name == current.name) == is_native
