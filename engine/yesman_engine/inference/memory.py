"""Sizes batches by the memory of their tokens."""

import torch

from yesman_engine.model.model_view import ModelView

CPU_BATCH_BYTES = 1_200_000_000
MAX_BATCH_TOKENS = 65_536


def get_bytes_per_token(view: ModelView, captured_layer_count: int = 0) -> int:
    """Return the size of one token's keys, values, activations and captured layer outputs."""
    config = view.config
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    kv_element_count = 2 * view.num_layers * config.num_key_value_heads * head_size
    return (kv_element_count + (2 * captured_layer_count + 4) * config.hidden_size) * view.dtype.itemsize


def get_token_budget(view: ModelView) -> int:
    """Return how many distinct tokens one batch may hold on the model's device."""
    memory = torch.cuda.mem_get_info(view.device)[0] // 3 if view.device.type == "cuda" else CPU_BATCH_BYTES
    return max(1, min(memory // get_bytes_per_token(view), MAX_BATCH_TOKENS))
