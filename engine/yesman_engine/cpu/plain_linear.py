"""Faster products with a caller's unpacked weights on x86 CPUs. The model is neither changed nor copied."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from yesman_engine.cpu import onednn
from yesman_engine.model.model_view import ModelView

_MIN_UPCAST_ROW_COUNT = 4  # with fewer rows, converting a weight takes longer than the emulated product
_MIN_ONEDNN_ROW_COUNT = 3
_MIN_ONEDNN_HIDDEN_SIZE = 512  # in a smaller model, intercepting each operator costs more than it saves
_BLOCK_ELEMENTS = 2**20  # a converted block stays in the processor's cache


class LinearOverrideMode(TorchFunctionMode):
    """Calls `kernel` instead of `linear`, for plain CPU weights of `dtype` and at least `min_row_count` input rows."""

    def __init__(self, kernel: Callable[..., Tensor], dtype: torch.dtype, min_row_count: int) -> None:
        super().__init__()
        self._kernel, self._dtype, self._min_row_count = kernel, dtype, min_row_count

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is linear and not kwargs and self._is_applicable(*args[:2]):
            return self._kernel(*args)
        return func(*args, **kwargs or {})

    def _is_applicable(self, inputs: Tensor, weight: Tensor) -> bool:
        is_plain = type(weight) in (Tensor, nn.Parameter) and weight.is_cpu and weight.is_contiguous()
        return (
            is_plain and inputs.dtype == weight.dtype == self._dtype and inputs[..., 0].numel() >= self._min_row_count
        )


def override_slow_linear(view: ModelView) -> AbstractContextManager[Any]:
    """Return a mode that replaces torch's kernel where that is slow for the model, or a context that does nothing.

    torch emulates bfloat16 several times slower than float32 on a CPU without those instructions. For float32 it calls
    MKL, which on AMD processors takes about twice as long as oneDNN.
    """
    if view.device.type != "cpu" or not onednn.is_onednn_supported() or torch.is_autocast_enabled("cpu"):
        return nullcontext()
    if view.dtype == torch.bfloat16 and not onednn.has_fast_bfloat16():
        return LinearOverrideMode(_apply_upcast_linear, torch.bfloat16, _MIN_UPCAST_ROW_COUNT)
    is_unpacked = any(isinstance(module, nn.Linear) for module in view.decoder.layers[0].modules())
    if view.dtype == torch.float32 and is_unpacked and view.hidden_size >= _MIN_ONEDNN_HIDDEN_SIZE:
        return LinearOverrideMode(_apply_onednn_linear, torch.float32, _MIN_ONEDNN_ROW_COUNT)
    return nullcontext()


def _apply_onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return onednn.apply_linear(inputs, weight, bias, "none")


def _apply_upcast_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Multiply in float32, converting the weight block by block."""
    columns = inputs.reshape(-1, inputs.shape[-1]).float().T
    block_size = max(1, _BLOCK_ELEMENTS // weight.shape[1])
    buffer, outputs = columns.new_empty(block_size, weight.shape[1]), columns.new_empty(len(weight), columns.shape[1])
    for block, block_outputs in zip(weight.split(block_size), outputs.split(block_size), strict=True):
        torch.mm(buffer[: len(block)].copy_(block), columns, out=block_outputs)
    outputs = outputs.T if bias is None else outputs.T + bias
    return outputs.to(inputs.dtype, memory_format=torch.contiguous_format).view(*inputs.shape[:-1], -1)
