"""Int8 layers approximate float32, independently of the batch, and are optional."""

from unittest.mock import patch

import pytest
import torch
from torch import nn

from support.factories import PROMPTS, compute_first_logits, make_model, make_tokenizer
from yesman_engine.cpu import fbgemm, packing
from yesman_engine.cpu.int8 import Int8Linear
from yesman_engine.errors import InputError
from yesman_engine.model import loading
from yesman_engine.model.context import ModelContext

pytestmark = pytest.mark.skipif(not fbgemm.is_fbgemm_supported(), reason="needs an x86 CPU")
TOKENIZER = make_tokenizer()


def compute_relative_error(actual, expected):
    return (actual - expected).norm() / expected.norm()


@pytest.fixture
def auto_int8(monkeypatch):
    """Makes dtype "auto" treat a tiny model as a large one on a CPU without bfloat16 instructions."""
    monkeypatch.setattr(loading, "MIN_INT8_PARAMETERS", 1)
    monkeypatch.setattr(loading, "has_fast_bfloat16", lambda: False)
    fbgemm.is_fbgemm_supported.cache_clear()
    yield
    fbgemm.is_fbgemm_supported.cache_clear()


@pytest.mark.parametrize(("in_features", "tolerance"), [(96, 0.1), (896, 0.03), (1024, 0.03)])
@torch.no_grad()
def test_int8_linear_is_close_to_float32_and_independent_of_the_batch(in_features, tolerance):
    """A narrow layer has a smaller rotation, and saturates the 16-bit accumulators of AVX2 more often."""
    torch.manual_seed(0)
    linear, inputs = nn.Linear(in_features, 64), torch.randn(2, 5, in_features)
    inputs[..., 3] *= 30  # an outlier channel
    inputs[1] *= 1000
    layer = Int8Linear(linear)
    assert compute_relative_error(layer(inputs)[0], linear(inputs)[0]) < tolerance
    assert compute_relative_error(layer(inputs)[0], layer(inputs[0])) < 1e-3
    assert torch.equal(layer(torch.zeros(in_features)), linear.bias)


@pytest.mark.usefixtures("auto_int8")
@pytest.mark.parametrize("is_tied", [False, True])
def test_int8_model_keeps_its_fingerprint_and_releases_checkpoint_pages(tmp_path, is_tied):
    plain = make_model(num_layers=2, initializer_range=0.02, tie_word_embeddings=is_tied).bfloat16()
    plain.save_pretrained(tmp_path)
    TOKENIZER.save_pretrained(tmp_path)
    with patch.object(packing, "_release_pages", wraps=packing._release_pages) as release_pages:
        model, _ = loading.load_model(str(tmp_path), "cpu")
    assert release_pages.call_count == 2 * 7 + (not is_tied)
    context = ModelContext(model, TOKENIZER)
    assert context.view.precision == "int8"
    assert context.fingerprint.matches(ModelContext(plain, TOKENIZER).fingerprint)
    logits = [compute_first_logits(each, TOKENIZER, PROMPTS) for each in (model, plain.float())]
    assert compute_relative_error(*logits) < 0.1


@pytest.mark.usefixtures("auto_int8")
def test_load_model_falls_back_to_float32_when_the_operators_are_missing(tmp_path, monkeypatch):
    make_model(num_layers=2).save_pretrained(tmp_path)
    TOKENIZER.save_pretrained(tmp_path)
    monkeypatch.setattr("torch.ops.quantized.linear_prepack", None)
    assert ModelContext(*loading.load_model(str(tmp_path), "cpu")).view.precision == "float32"
    with pytest.raises(InputError, match="dtype='int8'"):
        loading.load_model(str(tmp_path), "cpu", "int8")
