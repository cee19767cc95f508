"""Locates a model's text decoder inside any adapter, compiler or multimodal wrapper."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from yesman_engine.errors import InputError, UnsupportedError

# The runner calls embedding, layers, norm and head itself. It equals the model's own forward pass only for model
# types that do nothing in between, so each one here is tested against transformers' `generate`.
SUPPORTED_MODEL_TYPES = (
    "qwen2",
    "qwen3",
    "llama",
    "mistral",
    "gemma",
    "gemma2",
    "gemma3_text",
    "olmo2",
    "smollm3",
    "granite",
)


@dataclass(frozen=True)
class ModelView:
    """The parts of a causal language model that yesman reads and edits."""

    language_model: Any
    decoder: Any

    @property
    def config(self) -> Any:
        return self.decoder.config

    @property
    def num_layers(self) -> int:
        return len(self.decoder.layers)

    @property
    def hidden_size(self) -> int:
        return self.config.hidden_size

    @property
    def head(self) -> nn.Module:
        return self.language_model.get_output_embeddings()

    @property
    def device(self) -> torch.device:
        """The device for input ids. Offloaded weights are on `meta`, and accelerate then moves the inputs itself."""
        device = next(self.decoder.embed_tokens.parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def dtype(self) -> torch.dtype:
        return self.decoder.norm.weight.dtype

    @property
    def precision(self) -> str:
        """The name of the linear layers' dtype."""
        return getattr(self.head, "precision", str(self.dtype).removeprefix("torch."))

    def embed_tokens(self, token_ids: list[int]) -> Tensor:
        """Return the input of the first layer: [token, hidden]."""
        embeddings = self.decoder.embed_tokens(torch.tensor(token_ids, device=self.device))
        return embeddings * self.config.embedding_multiplier if self.config.model_type == "granite" else embeddings

    def compute_logits(self, hidden: Tensor) -> Tensor:
        """Apply the final norm and the unembedding to a layer's output."""
        logits = self.head(self.decoder.norm(hidden))
        return logits / self.config.logits_scaling if self.config.model_type == "granite" else logits

    def get_layer_type(self, layer: int) -> str:
        """Return the attention type of `layer`, as named in transformers' `layer_types`."""
        if layer_types := getattr(self.config, "layer_types", None):
            return layer_types[layer]
        is_sliding = self.config.model_type == "mistral" and self.config.sliding_window
        return "sliding_attention" if is_sliding else "full_attention"


def inspect_model(model: nn.Module) -> ModelView:
    """Locate the decoder and the vocabulary head of a model.

    Args:
        model: A loaded causal language model, optionally wrapped.

    Returns:
        A view of the model's parts.

    Raises:
        InputError: If `model` is not a torch module.
        UnsupportedError: If its type or adapter is not supported, or it has no vocabulary head.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a loaded transformers model, got {type(model).__name__}.")
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise UnsupportedError("Prompt-tuning adapters replace the token ids that yesman reads. LoRA adapters work.")
    modules: list[Any] = list(model.modules())
    # Wrappers delegate attribute access to the wrapped model, so inspect the class and the direct children.
    language_models = [module for module in modules if hasattr(type(module), "get_output_embeddings")]
    decoders = [module for module in modules if {"embed_tokens", "layers"} <= dict(module.named_children()).keys()]
    model_type = getattr(
        getattr(decoders[0] if decoders else model, "config", None), "model_type", type(model).__name__
    )
    if not decoders or model_type not in SUPPORTED_MODEL_TYPES:
        raise build_model_type_error(model_type)
    if not language_models or language_models[0].get_output_embeddings() is None:
        raise UnsupportedError("This model has no vocabulary head. Load it with AutoModelForCausalLM.")
    return ModelView(language_models[0], decoders[0])


def build_model_type_error(model_type: str) -> UnsupportedError:
    """Return the error for an unsupported `model_type`, which lists the supported ones."""
    return UnsupportedError(
        f"Models of type {model_type!r} are not supported. Supported types: {', '.join(SUPPORTED_MODEL_TYPES)}."
    )


def get_default_layer(num_layers: int) -> int:
    """Return the published layer, 24 of 28, scaled to a model with `num_layers` layers."""
    return 24 * num_layers // 28


def validate_layer(layer: int, num_layers: int) -> int:
    """Check a layer index.

    Args:
        layer: The index to check.
        num_layers: The model's number of decoder layers.

    Returns:
        `layer` as an int.

    Raises:
        InputError: If `layer` is not an integer in `range(num_layers)`.
    """
    if isinstance(layer, bool) or not hasattr(layer, "__index__") or not 0 <= layer < num_layers:
        raise InputError(f"layer must be an integer from 0 to {num_layers - 1} for this model, got {layer!r}.")
    return int(layer)
