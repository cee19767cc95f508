"""Reorders linear weights once for oneDNN, which otherwise reorders them on every call."""

import ctypes
import mmap
import sys
from typing import Literal

import torch
from torch import Tensor, nn

from yesman_engine.cpu import onednn
from yesman_engine.cpu.inference_only import InferenceOnlyModule, reject_gradients, restrict_to_inference
from yesman_engine.cpu.int8 import Int8Linear
from yesman_engine.model.fingerprint import sample_weight
from yesman_engine.model.model_view import inspect_model


class PackedLinear(InferenceOnlyModule):
    """A linear layer for inference on the CPU. The public `to_mkldnn` API is no faster than a plain layer."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.training = False
        self.activation_dtype = linear.weight.dtype
        self.packed_weight = onednn.reorder_weight(linear.weight.detach())
        self.bias = linear.bias
        self.weight_sample = sample_weight(linear.weight)  # a packed weight cannot be indexed for the fingerprint

    def forward(self, inputs: Tensor, activation: Literal["none", "swish"] = "none") -> Tensor:
        reject_gradients(inputs)
        return onednn.apply_linear(inputs, self.packed_weight, self.bias, activation)

    def forward_binary(self, inputs: Tensor, operation: Literal["add", "mul"], other: Tensor) -> Tensor:
        """Compute the output plus or times `other`, in one kernel."""
        return onednn.apply_linear_binary(inputs, self.packed_weight, self.bias, operation, other)


def pack_linear_layers(model: nn.Module) -> None:
    """Replace linear layers with `PackedLinear` in place, and free their weights.

    The model keeps its plain layers if the device, the dtype or the torch build does not support packing.

    Args:
        model: A model that yesman loaded. The original weights become invalid, so nothing else may refer to them.
    """
    if not (all(parameter.device.type == "cpu" for parameter in model.parameters()) and onednn.is_onednn_supported()):
        return
    dtype = next(model.parameters()).dtype
    if not (dtype == torch.float32 or (dtype == torch.bfloat16 and onednn.has_fast_bfloat16())):
        return
    _replace_linear_layers(model, PackedLinear)
    _restrict_model(model, dtype)


def quantize_linear_layers(model: nn.Module) -> None:
    """Replace linear layers with `Int8Linear` in place, free their weights, and convert the rest to float32.

    Args:
        model: A model on the CPU that yesman loaded. Nothing else may refer to the original weights.
    """
    _replace_linear_layers(model, Int8Linear)
    model.float()
    _restrict_model(model, torch.float32)


def _restrict_model(model: nn.Module, activation_dtype: torch.dtype) -> None:
    """The packed layers alone would raise too late, after the embeddings have been converted or written."""
    view = inspect_model(model)
    for module in {view.language_model, view.language_model.base_model, view.decoder, *view.decoder.layers}:
        restrict_to_inference(module, activation_dtype)


def _replace_linear_layers(model: nn.Module, layer_class: type[PackedLinear | Int8Linear]) -> None:
    view = inspect_model(model)
    embedding_address = view.decoder.embed_tokens.weight.data_ptr()
    for parent in [view.language_model, *view.decoder.layers.modules()]:
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear:
                setattr(parent, name, layer_class(child))
                if child.weight.data_ptr() != embedding_address:  # a tied head shares the embedding table
                    _release_pages(child.weight)


def _release_pages(weight: Tensor) -> None:
    """Release a weight's memory pages. It is a view of the memory-mapped checkpoint, which other weights keep open."""
    if sys.platform == "linux":
        start = -(-weight.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
        length = max(0, weight.data_ptr() + weight.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
