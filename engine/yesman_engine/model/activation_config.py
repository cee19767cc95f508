"""Extracts the configuration values that change a model's activations but not its weights."""

import json
from typing import Any

from yesman_engine.model.model_view import ModelView

# An allowlist, so that a key which a transformers release adds does not invalidate stored vectors.
_CONFIG_KEYS = (
    "attention_multiplier",
    "attn_logit_softcapping",
    "clip_qkv",
    "embedding_multiplier",
    "final_logit_softcapping",
    "hidden_act",
    "hidden_activation",
    "logits_scaling",
    "no_rope_layers",
    "query_pre_attn_scalar",
    "residual_multiplier",
    "rms_norm_eps",
)
# The value that transformers assumes for an absent key, so that writing out a default makes no difference.
_ROPE_DEFAULTS = {"rope_type": "default", "rope_theta": None, "partial_rotary_factor": 1.0}
_ROPE_SCALING_DEFAULTS = {
    "attention_factor": None,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "factor": None,
    "high_freq_factor": None,
    "long_factor": None,
    "low_freq_factor": None,
    "mscale": None,
    "mscale_all_dim": None,
    "original_max_position_embeddings": None,
    "short_factor": None,
    "truncate": True,
}
_NATIVE_ROPE_TYPES = {"llama": "llama3", "gemma3_text": "linear"}  # released checkpoints are trained with these


def extract_activation_config(view: ModelView) -> dict[str, Any]:
    """Return the values as a flat JSON object. Rope keys have the form `rope.{layer_type}.{parameter}`."""
    config = view.config
    layer_types = [view.get_layer_type(layer) for layer in range(view.num_layers)]
    values = {key: getattr(config, key) for key in _CONFIG_KEYS if hasattr(config, key)}
    values |= {
        "model_type": config.model_type,
        "layer_types": layer_types,
        "sliding_window": config.sliding_window if "sliding_attention" in layer_types else None,
        "use_bidirectional_attention": bool(getattr(config, "use_bidirectional_attention", False)),
    }
    rope_parameters = config.rope_parameters or {}
    for layer_type in set(layer_types):
        parameters = _normalize_rope_parameters(rope_parameters.get(layer_type, rope_parameters) or {}, config)
        values |= {f"rope.{layer_type}.{key}": value for key, value in parameters.items()}
    return json.loads(json.dumps(values, sort_keys=True))


def _normalize_rope_parameters(parameters: dict[str, Any], config: Any) -> dict[str, Any]:
    rope_type = parameters.get("rope_type") or "default"
    defaults = _ROPE_DEFAULTS if rope_type == "default" else _ROPE_DEFAULTS | _ROPE_SCALING_DEFAULTS
    values = {key: default if parameters.get(key) is None else parameters[key] for key, default in defaults.items()}
    if rope_type == "dynamic" or (rope_type != "default" and parameters.get("factor") is None):
        values["max_position_embeddings"] = config.max_position_embeddings  # the scale is derived from it
    return values


def has_custom_rope_scaling(config: dict[str, Any]) -> bool:
    """Whether the result of `extract_activation_config` has a rope scaling, such as YaRN, that a user enabled."""
    native_types = ("default", _NATIVE_ROPE_TYPES.get(str(config.get("model_type"))))
    return any(key.endswith(".rope_type") and value not in native_types for key, value in config.items())
