"""Estimates a model's size from its configuration, before its weights are downloaded."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

WORKING_BYTES = 1_500_000_000  # keys, values and activations of one batch
_QUANTIZATION_OVERHEAD_BITS = 0.5  # group scales and zero points, per weight
_INT8_CONVERSION_BYTES = 14  # per weight of the layer being quantized: the checkpoint's and three float32 copies


@dataclass(frozen=True)
class ParameterCounts:
    """A model's parameters, grouped by how they are stored."""

    total: int  # a tied head counts once
    linear: int  # the weights of the linear layers, without the head
    head: int
    is_head_tied: bool

    @property
    def other(self) -> int:
        """Embeddings, norms and biases."""
        return self.total - self.linear - (0 if self.is_head_tied else self.head)


def count_parameters(config: Any) -> ParameterCounts:
    """Count the parameters of the unquantized model, without allocating them."""
    from transformers import AutoModelForCausalLM

    config = copy.deepcopy(config)
    vars(config).pop("quantization_config", None)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    head = model.get_output_embeddings()
    linear = sum(layer.weight.numel() for layer in model.modules() if type(layer) is nn.Linear and layer is not head)
    is_head_tied = head.weight is model.get_input_embeddings().weight
    return ParameterCounts(model.num_parameters(), linear, head.weight.numel(), is_head_tied)


def get_quantization_config(config: Any) -> dict[str, Any]:
    """Return the checkpoint's quantization settings, which are empty if it is not quantized."""
    return dict(getattr(config, "quantization_config", None) or {})


def estimate_memory(config: Any, dtype: torch.dtype) -> int:
    """Return the peak bytes of main memory needed to load and run a model in `dtype`."""
    counts = count_parameters(config)
    if dtype == torch.int8:  # the head is quantized first, into a copy even if it is tied
        weight_bytes = counts.linear + counts.head + counts.other * torch.float32.itemsize
        return max(weight_bytes + min(weight_bytes, WORKING_BYTES), counts.head * _INT8_CONVERSION_BYTES)
    weight_bytes = counts.total * dtype.itemsize
    if bits := _get_weight_bits(get_quantization_config(config)):
        weight_bytes -= int(counts.linear * (dtype.itemsize - (bits + _QUANTIZATION_OVERHEAD_BITS) / 8))
    return weight_bytes + min(weight_bytes, WORKING_BYTES)


def _get_weight_bits(quantization: dict[str, Any]) -> float | None:
    """None for a format without a bit width, such as FP8, which is assumed to be dequantized on the CPU."""
    if quantization.get("load_in_4bit"):
        return 4
    return 8 if quantization.get("load_in_8bit") else quantization.get("bits") or quantization.get("w_bit")
