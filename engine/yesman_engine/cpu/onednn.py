"""The private torch APIs that the CPU fast paths use, and the capability check that guards them."""

import logging
import os
from functools import cache
from typing import Literal

import torch
from torch import Tensor, nn

logger = logging.getLogger("yesman")


def reorder_weight(weight: Tensor) -> Tensor:
    """Convert a linear weight to oneDNN's blocked layout."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, None)


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, activation: Literal["none", "swish"]) -> Tensor:
    """Apply a reordered or plain weight and an activation function in one kernel."""
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, activation, [], "")


def apply_linear_binary(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, operation: Literal["add", "mul"], other: Tensor
) -> Tensor:
    """Apply a reordered weight, then add or multiply by `other`, in one kernel."""
    return torch.ops.mkldnn._linear_pointwise.binary(inputs, other, weight, bias, operation)


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


@cache
def is_onednn_supported() -> bool:
    """Whether this is an x86 CPU with oneDNN, and each private API of this module exists and gives correct results."""
    if not (torch.backends.cpu.get_cpu_capability().startswith("AVX") and torch.backends.mkldnn.is_available()):
        return False
    inputs = torch.ones(2, 2, dtype=torch.float32, device="cpu")
    try:
        torch.cpu._is_avx512_bf16_supported()
        has_forward_hooks(nn.Identity())
        weight = reorder_weight(inputs)
        outputs = apply_linear(inputs, weight, None, "none")
        sums = apply_linear_binary(inputs, weight, None, "add", inputs)
        return torch.equal(outputs, 2 * inputs) and torch.equal(sums, 3 * inputs)
    except (AttributeError, RuntimeError, TypeError) as error:
        logger.warning("Using plain linear layers: oneDNN operators failed in torch %s: %s", torch.__version__, error)
        return False


def has_fast_bfloat16() -> bool:
    """Whether this CPU has bfloat16 instructions and oneDNN may use them."""
    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    allowed = max_isa in ("ALL", "DEFAULT") or any(name in max_isa for name in ("BF16", "FP16", "AMX", "AVX10"))
    return allowed and is_onednn_supported() and torch.cpu._is_avx512_bf16_supported()
