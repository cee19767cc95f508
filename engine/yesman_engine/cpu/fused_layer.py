"""A forward function for a packed Llama-like decoder layer, which runs fewer kernels than the layer's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from yesman_engine.cpu.onednn import has_forward_hooks
from yesman_engine.cpu.packing import PackedLinear
from yesman_engine.inference.kv_cache import BlockKVCache
from yesman_engine.model.model_view import ModelView

_LLAMA_LIKE_MODEL_TYPES = ("llama", "mistral", "qwen2")
_PROJECTIONS_PER_LAYER = 7


def select_layer_forward(view: ModelView, layer_index: int) -> Callable[..., Tensor]:
    """Return a fused forward function if one is equivalent to the layer, and otherwise the layer itself."""
    layer, config = view.decoder.layers[layer_index], view.config
    if config.model_type not in _LLAMA_LIKE_MODEL_TYPES or config.hidden_act != "silu":
        return layer
    modules = list(layer.modules())
    if any(map(has_forward_hooks, modules)):
        return layer
    if sum(isinstance(module, PackedLinear) for module in modules) == _PROJECTIONS_PER_LAYER:
        return partial(_forward_packed, layer)
    return layer


def _forward_packed(
    layer: Any, hidden: Tensor, cache: BlockKVCache, attention_mask: Tensor, position_embeddings: tuple[Tensor, Tensor]
) -> Tensor:
    """Fuse the activation, the gating and the residuals into the matrix products. `hidden`: [block, query, hidden]."""
    attention, mlp = layer.self_attn, layer.mlp
    normed = layer.input_layernorm.forward(hidden)
    queries, keys, values = (
        projection.forward(normed).unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    cosines, sines = (embedding[:, None] for embedding in position_embeddings)
    queries, keys = ((heads * cosines).addcmul_(_rotate_half(heads), sines) for heads in (queries, keys))
    keys, values = cache.update(keys, values, attention.layer_idx)
    attention_output = scaled_dot_product_attention(queries, keys, values, attention_mask, enable_gqa=True)
    hidden = attention.o_proj.forward_binary(attention_output.transpose(1, 2).flatten(2), "add", hidden)
    normed = layer.post_attention_layernorm.forward(hidden)
    gated = mlp.up_proj.forward_binary(normed, "mul", mlp.gate_proj.forward(normed, "swish"))
    return mlp.down_proj.forward_binary(gated, "add", hidden)


def _rotate_half(heads: Tensor) -> Tensor:
    first, second = heads.chunk(2, -1)
    return torch.cat([-second, first], -1)
