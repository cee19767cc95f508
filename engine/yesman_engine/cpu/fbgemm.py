"""The private torch APIs behind the int8 layers, and the capability check that guards them."""

import logging
import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor

INT8_MAX = 127

logger = logging.getLogger("yesman")


def pack_int8_weight(weight: Tensor) -> Any:
    """Quantize a float32 weight in place, with one scale per output channel, and pack it for FBGEMM."""
    scales = torch.linalg.vector_norm(weight, torch.inf, dim=1).clamp(min=1e-12) / INT8_MAX
    values = weight.div_(scales[:, None]).round_().to(torch.int8)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # quantized dtypes are deprecated
        zero_points = torch.zeros(len(scales), dtype=torch.long)
        quantized = torch._make_per_channel_quantized_tensor(values, scales.double(), zero_points, 0)
        return torch.ops.quantized.linear_prepack(quantized, None)


def apply_int8_linear(inputs: Tensor, packed_weight: Any) -> Tensor:
    """Quantize float32 `inputs` in [-1, 1] to 8 bits and multiply them by a packed weight."""
    return torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(
        inputs, 1 / INT8_MAX, INT8_MAX + 1, packed_weight
    )


@cache
def is_fbgemm_supported() -> bool:
    """Whether this is an x86 CPU, and each private API of this module exists and gives correct results."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    identity = torch.eye(4, dtype=torch.float32, device="cpu")
    try:
        return torch.allclose(apply_int8_linear(identity, pack_int8_weight(identity.clone())), identity)
    except (AttributeError, RuntimeError, TypeError) as error:
        logger.warning("int8 is unavailable: FBGEMM operators failed in torch %s: %s", torch.__version__, error)
        return False
