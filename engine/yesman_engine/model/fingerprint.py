"""Identifies a checkpoint by its configuration and sampled weights, independent of name, dtype and device."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from yesman_engine.model.activation_config import extract_activation_config, has_custom_rope_scaling
from yesman_engine.model.chat_template import ChatTemplate
from yesman_engine.model.model_view import inspect_model

SAMPLES_PER_WEIGHT = 32
_STRIDE = 2_654_435_761  # a prime, so the samples fall on all rows and columns
_CONFIG_KEYS = ("model_type", "hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
_FLOAT16_MIN_SUBNORMAL = 2.0**-24


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """A checkpoint's identity. Weights are stored as samples, because a hash changes with rounding to another dtype."""

    digest: str  # configuration, chat template, weight names and active adapters
    samples: Tensor
    config: dict[str, Any] | None = None  # JSON values that change activations; None in format version 1

    @property
    def name(self) -> str:
        """A file name for this checkpoint in this dtype."""
        content = self.samples.numpy().tobytes()
        if self.config and has_custom_rope_scaling(self.config):
            content += json.dumps(self.config, sort_keys=True).encode()
        return f"{self.digest}-{hashlib.sha256(content).hexdigest()[:12]}"

    def matches(self, other: "Fingerprint") -> bool:
        """Return whether `other` is the same checkpoint, up to the rounding error between their dtypes."""
        if self.digest != other.digest or self.samples.shape != other.samples.shape:
            return False
        if not _are_configs_compatible(self.config, other.config):
            return False
        own_error, other_error = _get_rounding_error(self.samples), _get_rounding_error(other.samples)
        tolerance = 0.0 if own_error == other_error else 1.01 * (own_error + other_error)
        return torch.allclose(self.samples, other.samples, rtol=tolerance, atol=_FLOAT16_MIN_SUBNORMAL)


def _are_configs_compatible(left: dict[str, Any] | None, right: dict[str, Any] | None) -> bool:
    """Only shared keys are compared. A fingerprint without a config is assumed to have the native rope scaling."""
    if left is None or right is None:
        return not has_custom_rope_scaling(left or right or {})
    return all(left[key] == right[key] for key in left.keys() & right.keys())


def _get_rounding_error(samples: Tensor) -> float:
    """The relative rounding error of the narrowest dtype that holds all the samples exactly."""
    for dtype in (torch.bfloat16, torch.float16):
        if torch.equal(samples.to(dtype).float(), samples):
            return torch.finfo(dtype).eps / 2
    return 0.0


def sample_weight(weight: Tensor) -> Tensor:
    """Return `SAMPLES_PER_WEIGHT` elements of `weight` at fixed indices, in float32 on the CPU."""
    values = weight.detach()
    if type(values) is not Tensor or values.is_quantized:
        values = values.dequantize()
    positions = torch.arange(1, SAMPLES_PER_WEIGHT + 1, device=values.device) * _STRIDE % values.numel()
    return values.reshape(-1)[positions].float().cpu().nan_to_num()


def _iter_weight_samples(module: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    """Samples of the weights that take part in the module's output, by name."""
    if hasattr(module, "base_layer") and hasattr(module, "active_adapters"):
        yield from _iter_weight_samples(module.base_layer, name)
        for adapter in [] if module.disable_adapters or module.merged else module.active_adapters:
            scale = getattr(module, "scaling", {}).get(adapter)
            for key, weight in module.named_parameters():
                if adapter in key.split("."):
                    yield f"{name}.{key.split('.')[0]}*{scale}", sample_weight(weight)
        return
    if hasattr(module, "weight_sample"):
        yield f"{name}.weight", module.weight_sample
    with _load_offloaded_weights(module):
        own_samples = [
            (f"{name}.{key}", sample_weight(weight)) for key, weight in _iter_own_tensors(module) if weight.numel()
        ]
    yield from own_samples
    for key, child in module.named_children():
        yield from _iter_weight_samples(child, name if key == "_orig_mod" else f"{name}.{key}")


def _iter_own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Parameters, and the saved buffers in which GPTQ and AWQ layers keep their weights."""
    yield from module.named_parameters(recurse=False)
    for key, buffer in module.named_buffers(recurse=False):
        if key not in module._non_persistent_buffers_set and not buffer.is_meta:
            yield key, buffer


def _load_offloaded_weights(module: nn.Module) -> Any:
    if not any(weight.is_meta for weight in module.parameters(recurse=False)):
        return nullcontext()
    from accelerate.utils import align_module_device

    return align_module_device(module, torch.device("cpu"))


def compute_fingerprint(model: nn.Module, chat_template: ChatTemplate) -> Fingerprint:
    """Compute the fingerprint of a model with its active adapters.

    Args:
        model: A loaded causal language model.
        chat_template: Its chat template, which is part of the digest.

    Returns:
        The fingerprint. Stored vectors contain it, so its value must stay stable across releases.

    Raises:
        UnsupportedError: If the model type is not supported.
    """
    view = inspect_model(model)
    weights = [*_iter_weight_samples(view.decoder, "decoder"), *_iter_weight_samples(view.head, "head")]
    identity = {
        "config": [getattr(view.config, key, None) for key in _CONFIG_KEYS],
        "rope_theta": float((view.config.rope_parameters or {}).get("rope_theta", 0)),
        "template": chat_template.tokenizer.chat_template,
        "weights": [name for name, _ in weights],
    }
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
    return Fingerprint(digest, torch.cat([values for _, values in weights]), extract_activation_config(view))
