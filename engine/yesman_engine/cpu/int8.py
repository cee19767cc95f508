"""A linear layer with 8-bit weights and activations, for x86 CPUs without bfloat16 instructions."""

import math
from functools import cache

import torch
from torch import Tensor, nn

from yesman_engine.cpu import fbgemm
from yesman_engine.cpu.inference_only import InferenceOnlyModule, reject_gradients
from yesman_engine.model.fingerprint import sample_weight

_ROTATION_SIZE = 512
_DENSE_ROTATION_SIZE = 32
_SMOOTHING_EXPONENT = 0.4


class Int8Linear(InferenceOnlyModule):
    """Each token has its own activation scale, so a row's output does not depend on the rest of the batch.

    A few activation channels are much larger than the rest. Scaling the channels by the weight's column norms, and then
    rotating both operands by the same orthogonal matrix, spreads them out and leaves the product unchanged.
    """

    precision = "int8"
    activation_dtype = torch.float32

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.training = False
        weight = linear.weight.detach().to(torch.float32, copy=True)
        self.channel_scales = torch.linalg.vector_norm(weight, dim=0).clamp(min=1e-6) ** _SMOOTHING_EXPONENT
        self.packed_weight = fbgemm.pack_int8_weight(_rotate_channels(weight.div_(self.channel_scales)))
        self.bias = None if linear.bias is None else nn.Parameter(linear.bias.detach().float(), requires_grad=False)
        self.weight_sample = sample_weight(linear.weight)  # a packed weight cannot be indexed for the fingerprint

    def forward(self, inputs: Tensor) -> Tensor:
        reject_gradients(inputs)
        rotated = _rotate_channels(inputs * self.channel_scales)
        token_scales = rotated.abs().amax(1, keepdim=True).clamp_min_(1e-20)
        outputs = fbgemm.apply_int8_linear(rotated.div_(token_scales), self.packed_weight).mul_(token_scales)
        return (outputs if self.bias is None else outputs.add_(self.bias)).view(*inputs.shape[:-1], -1)


def _rotate_channels(values: Tensor) -> Tensor:
    """Apply a block-diagonal orthogonal matrix to the last axis, and flatten the other axes."""
    channel_count = values.shape[-1]
    hadamard, dense = _build_rotation_factors(math.gcd(channel_count, _ROTATION_SIZE))
    groups = (values.reshape(-1, len(dense)) @ dense).view(-1, len(hadamard), len(dense))
    return (hadamard @ groups).view(-1, channel_count)


@cache
def _build_rotation_factors(size: int) -> tuple[Tensor, Tensor]:
    """Return the Kronecker factors of a rotation of `size` channels, a power of two.

    One factor is random. A pure Hadamard matrix maps an outlier to equal extreme values, whose pairwise sums saturate
    the 16-bit accumulators of AVX2.
    """
    dense_size = min(size, _DENSE_ROTATION_SIZE)
    with torch.inference_mode(False):
        noise = torch.randn(dense_size, dense_size, generator=torch.Generator().manual_seed(0))
        hadamard = torch.ones(1, 1)
        while len(hadamard) * dense_size < size:
            hadamard = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), hadamard)
        return hadamard, torch.linalg.qr(noise)[0].contiguous()
