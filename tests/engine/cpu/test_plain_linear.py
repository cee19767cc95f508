"""The kernels that replace `linear` for a caller's own weights."""

from unittest.mock import Mock

import pytest
import torch
from torch.nn.functional import linear

from support.factories import make_model
from yesman_engine.cpu import onednn, plain_linear
from yesman_engine.model.model_view import inspect_model

pytestmark = pytest.mark.skipif(not onednn.is_onednn_supported(), reason="needs an x86 CPU with oneDNN")


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    ("dtype", "kernel_name"), [(torch.bfloat16, "_apply_upcast_linear"), (torch.float32, "_apply_onednn_linear")]
)
def test_override_equals_float32_product_and_skips_a_single_row(monkeypatch, dtype, kernel_name, has_bias):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    monkeypatch.setattr(plain_linear, "_MIN_ONEDNN_HIDDEN_SIZE", 1)
    monkeypatch.setattr(plain_linear, "_BLOCK_ELEMENTS", 16 * 7)  # several blocks, and a short last one
    monkeypatch.setattr(plain_linear, kernel_name, kernel := Mock(wraps=getattr(plain_linear, kernel_name)))
    view = inspect_model(make_model(num_layers=1).to(dtype))
    layer, inputs = torch.nn.Linear(16, 30, has_bias, dtype=dtype), torch.randn(3, 2, 16, dtype=dtype).transpose(0, 1)
    with torch.inference_mode(), plain_linear.override_slow_linear(view):
        outputs = layer(inputs)
        layer(inputs[:1, :1])
    expected = linear(inputs.float(), layer.weight.float(), layer.bias.float() if has_bias else None)
    torch.testing.assert_close(outputs, expected.to(dtype))
    assert (kernel.call_count, layer.weight.dtype) == (1, dtype)


def test_override_keeps_the_dtype_of_autocast(monkeypatch):
    monkeypatch.setattr(plain_linear, "_MIN_ONEDNN_HIDDEN_SIZE", 1)
    view = inspect_model(make_model(num_layers=1))
    with torch.inference_mode(), torch.autocast("cpu"), plain_linear.override_slow_linear(view):
        assert linear(torch.ones(4, 4), torch.ones(4, 4)).dtype == torch.bfloat16
