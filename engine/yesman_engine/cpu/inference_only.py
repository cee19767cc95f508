"""Rejects the operations that would silently lose or ignore packed weights, which are not parameters."""

from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn

from yesman_engine.errors import UnsupportedError


def _raise_unsupported(operation: str) -> NoReturn:
    raise UnsupportedError(
        f"{operation} is not supported: load_model packed this model's weights for inference on the CPU. Pass device "
        "and dtype to load_model, or load the model with AutoModelForCausalLM.from_pretrained."
    )


def _make_unsupported_method(operation: str) -> Callable[..., Any]:
    return lambda *_args, **_kwargs: _raise_unsupported(operation)


class InferenceOnlyModule(nn.Module):
    """A module with packed weights. Each unsupported operation raises before it writes or changes anything."""

    activation_dtype: torch.dtype

    state_dict = _make_unsupported_method("state_dict")
    load_state_dict = _make_unsupported_method("load_state_dict")
    _load_from_state_dict = _make_unsupported_method("load_state_dict")
    save_pretrained = _make_unsupported_method("save_pretrained")
    push_to_hub = _make_unsupported_method("push_to_hub")
    add_adapter = _make_unsupported_method("add_adapter")
    load_adapter = _make_unsupported_method("load_adapter")
    resize_token_embeddings = _make_unsupported_method("resize_token_embeddings")
    to_empty = _make_unsupported_method("to_empty")
    __reduce_ex__ = _make_unsupported_method("Copying or pickling")

    def train(self, mode: bool = True) -> Self:
        return _raise_unsupported("Training") if mode else super().train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        return _raise_unsupported("Training") if requires_grad else super().requires_grad_(False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every conversion, such as `to`, `half` and `cuda`, calls this. Only one that changes nothing is accepted."""
        probe = torch.empty(0, dtype=self.activation_dtype, device="cpu")
        try:
            converted = fn(probe)
        except (AssertionError, ImportError, RuntimeError):  # the target device is unavailable
            _raise_unsupported("Conversion to another device")
        if (converted.dtype, converted.device.type) != (probe.dtype, "cpu"):
            _raise_unsupported(f"Conversion to {converted.dtype} on {converted.device}")
        return self


def reject_gradients(inputs: Tensor) -> None:
    """Raise `UnsupportedError` if autograd is recording `inputs`. The packed operators have no backward pass."""
    if inputs.requires_grad and torch.is_grad_enabled():
        _raise_unsupported("A forward pass with requires_grad=True")


def restrict_to_inference(module: Any, activation_dtype: torch.dtype) -> None:
    """Add `InferenceOnlyModule` to the bases of a module that contains packed layers."""
    module.__class__ = _build_inference_only_class(module.__class__)
    module.activation_dtype = activation_dtype


@cache
def _build_inference_only_class(base: type) -> type:
    """It has the name of `base`, by which transformers looks up pipelines and output recorders."""
    return type(base.__name__, (InferenceOnlyModule, base), {"__module__": base.__module__})
