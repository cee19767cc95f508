"""Loading models from local directories and from the Hub cache."""

import pytest
import torch
from transformers import AutoConfig

from support.factories import make_model, make_tokenizer
from yesman import DownloadError, InputError, UnsupportedError, load_model
from yesman_engine.model import loading
from yesman_engine.model.loading import get_loaded_revision, load_unpacked_model
from yesman_engine.model.memory import estimate_memory

TOKENIZER = make_tokenizer()


def test_load_model_disables_hub_kernels(tmp_path):
    make_model().save_pretrained(tmp_path)
    TOKENIZER.save_pretrained(tmp_path)
    assert not load_model(str(tmp_path))[0].use_kernels


def test_loaded_revision_is_the_cached_commit_or_none_for_a_directory(tmp_path, monkeypatch):
    repo, commit = tmp_path / "models--someone--model", "a" * 40
    make_model().config.save_pretrained(repo / "snapshots" / commit)
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert get_loaded_revision("someone/model") == commit
    assert get_loaded_revision(str(repo / "snapshots" / commit)) is None


def test_load_model_errors_name_the_cause(tmp_path):
    with pytest.raises(DownloadError, match="Could not load"):
        load_model(str(tmp_path))
    make_model().config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="dtype"):
        load_model(str(tmp_path), "cpu", "int3")
    with pytest.raises(InputError, match="device"):
        load_model(str(tmp_path), "abacus")


def test_load_unpacked_model_keeps_plain_frozen_layers(tmp_path):
    make_model(num_layers=2).save_pretrained(tmp_path)
    TOKENIZER.save_pretrained(tmp_path)
    model, tokenizer = load_unpacked_model(str(tmp_path), "cpu", "bfloat16")
    assert (type(model.lm_head), model.dtype) == (torch.nn.Linear, torch.bfloat16)
    assert not any(parameter.requires_grad for parameter in model.parameters())
    assert tokenizer.chat_template == TOKENIZER.chat_template


AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}


def make_qwen_config(hidden_size=1536, intermediate_size=8960, num_layers=28, head_counts=(12, 2), **options):
    """By default the shape of Qwen2.5-1.5B."""
    shape = {"hidden_size": hidden_size, "intermediate_size": intermediate_size, "num_hidden_layers": num_layers}
    shape |= {"num_attention_heads": head_counts[0], "num_key_value_heads": head_counts[1], "tie_word_embeddings": True}
    return AutoConfig.for_model("qwen2", **shape | options)


@pytest.mark.parametrize(
    ("options", "has_bfloat16", "has_fbgemm", "expected"),
    [
        ({}, False, True, torch.int8),
        ({}, True, True, torch.bfloat16),
        ({}, False, False, torch.float32),
        ({"num_layers": 4}, False, True, torch.float32),
        ({"quantization_config": AWQ}, False, True, torch.float32),
    ],
)
def test_select_dtype_selects_int8_for_large_unquantized_models(
    monkeypatch, options, has_bfloat16, has_fbgemm, expected
):
    monkeypatch.setattr(loading, "has_fast_bfloat16", lambda: has_bfloat16)
    monkeypatch.setattr(loading, "is_fbgemm_supported", lambda: has_fbgemm)
    assert loading.select_dtype(torch.device("cpu"), "auto", make_qwen_config(**options)) == expected


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("expected", [torch.bfloat16, torch.float32], ids=str)
def test_select_dtype_never_defaults_to_float16(monkeypatch, device, expected):
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda **_: expected == torch.bfloat16)
    monkeypatch.setattr("torch.backends.mps.is_macos_or_newer", lambda *_: expected == torch.bfloat16)
    assert loading.select_dtype(torch.device(device)) == expected


def test_estimate_memory_accounts_for_quantization():
    assert estimate_memory(make_qwen_config(), torch.float32) == pytest.approx(7.7e9, rel=0.01)
    assert estimate_memory(make_qwen_config(), torch.int8) == pytest.approx(4.0e9, rel=0.01)
    config = make_qwen_config(5120, 13824, 48, (40, 8), tie_word_embeddings=False, quantization_config=AWQ)
    assert estimate_memory(config, torch.bfloat16) == pytest.approx(12e9, rel=0.02)


@pytest.mark.parametrize("model_type", ["gpt2", "qwen2_5_vl", "llava"])
def test_load_model_rejects_an_unsupported_family_from_its_config_alone(tmp_path, model_type):
    AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    with pytest.raises(UnsupportedError, match=model_type):
        load_model(str(tmp_path), "cpu")


@pytest.mark.parametrize("method", ["awq", "gptq"])
def test_load_model_reports_a_missing_quantization_package(tmp_path, method):
    model = make_model(num_layers=2)
    model.save_pretrained(tmp_path)
    TOKENIZER.save_pretrained(tmp_path)
    model.config.quantization_config = AWQ | {"quant_method": method}
    model.config.save_pretrained(tmp_path)
    with pytest.raises(UnsupportedError, match=f"quant_method='{method}'.*install"):
        load_model(str(tmp_path), "cpu")


@pytest.mark.parametrize(("configured", "expected"), [(0, [0, 2]), ([2, 0], [2, 0])])
def test_load_model_stops_at_the_end_of_turn_token(tmp_path, configured, expected):
    model, tokenizer = make_model(num_layers=2), make_tokenizer()
    model.generation_config.eos_token_id, tokenizer.eos_token = configured, "<|endoftext|>"
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert load_model(str(tmp_path), "cpu")[0].generation_config.eos_token_id == expected
