"""Per-token storage that sequences share, and the key-value cache that reads from it."""

import math
import mmap
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from yesman_engine.model.chat_template import get_common_prefix_length

_MAX_BLOCK_TOKENS = 192
_MAX_SINGLE_BLOCK_TOKENS = 20  # a pass this small mostly holds drafts of one sequence


class SlotPool:
    """Named tensors with one entry per slot. Each is allocated at its first write and grows with `capacity`."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._tensors: dict[Hashable, Tensor] = {}

    def write(self, name: Hashable, slots: Tensor, values: Tensor) -> None:
        stored = self._tensors.get(name)
        if stored is None or len(stored) < self.capacity:
            self._tensors[name] = _allocate_buffer(self.capacity, values)
            if stored is not None:
                self._tensors[name][: len(stored)] = stored
        self._tensors[name].index_copy_(0, slots.to(values.device), values)

    def read(self, name: Hashable, slots: Tensor | Sequence[int], out: Tensor | None = None) -> Tensor:
        stored = self._tensors[name]
        return torch.index_select(stored, 0, torch.as_tensor(slots, device=stored.device), out=out)

    def get_view(self, name: Hashable, span: slice) -> Tensor:
        """Return consecutive slots without copying them."""
        return self._tensors[name][span]


def _allocate_buffer(count: int, like: Tensor) -> Tensor:
    """Allocate `count` entries. The CPU uses mmap, because malloc keeps freed blocks of this size resident."""
    if like.device.type != "cpu":
        return like.new_empty((count, *like.shape[1:]))
    pages = mmap.mmap(-1, count * like[0].nbytes, access=mmap.ACCESS_COPY)
    return torch.frombuffer(pages, dtype=like.dtype).view(count, *like.shape[1:])


@dataclass(frozen=True)
class BlockKVCache:
    """New tokens of many sequences, split into equal blocks that each attend only to their own sequences' prefixes.

    It replaces the key-value cache of transformers. A layer writes all new keys before any block gathers its own, so
    a token can attend to one that another block computes in the same pass. Only the last block is padded, and the
    cost of attention is independent of the other sequences in the pool.
    """

    pool: SlotPool
    gathered: dict[Hashable, Tensor]  # keys and values; each layer overwrites those of the previous one
    order: Tensor  # [block * query]: index of the new token at each query
    slots: Tensor  # [block * query]
    positions: Tensor  # [block, query]
    keys: Tensor  # [block * key]: slots to gather
    distance: Tensor  # [block, 1, query, key]: query position minus key position; negative if the key is masked
    key_span: slice | None  # equal to `keys`, if those are consecutive

    def build_attention_mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        is_masked = self.distance < 0 if window is None else (self.distance < 0) | (self.distance >= window)
        return torch.zeros_like(self.distance, dtype=dtype).masked_fill_(is_masked, torch.finfo(dtype).min)

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: object, **__: object) -> tuple[Tensor, Tensor]:
        return self._store_and_gather("keys", layer, keys), self._store_and_gather("values", layer, values)

    def _store_and_gather(self, name: str, layer: int, states: Tensor) -> Tensor:
        block_count, head_count, _, head_size = states.shape
        self.pool.write((name, layer), self.slots, states.transpose(1, 2).reshape(-1, head_count, head_size))
        if self.key_span:
            history = self.pool.get_view((name, layer), self.key_span)
        else:
            buffer_key = (name, states.device, states.dtype, states.shape)
            history = self.pool.read((name, layer), self.keys, out=self.gathered.get(buffer_key))
            self.gathered[buffer_key] = history
        return history.view(block_count, -1, head_count, head_size).transpose(1, 2)


def build_block_cache(
    pool: SlotPool, paths: Sequence[list[int]], nodes: Sequence[tuple[int, int]], device: torch.device
) -> BlockKVCache:
    """Split `nodes` into blocks. Each node is an index into `paths` and a position in that path of slots."""
    rows, positions = np.array(nodes).T
    block_size = _get_block_size([paths[row] for row in set(rows.tolist())], len(nodes))
    block_count = 1 if len(nodes) <= _MAX_SINGLE_BLOCK_TOKENS else math.ceil(len(nodes) / block_size)
    order = np.minimum(np.arange(block_count * math.ceil(len(nodes) / block_count)), len(nodes) - 1).reshape(
        block_count, -1
    )
    histories = []
    for block in order:
        last_positions = dict(zip(rows[block].tolist(), positions[block].tolist(), strict=True))
        histories.append({row: np.array(paths[row][: position + 1]) for row, position in last_positions.items()})
    gathered = [np.unique(np.concatenate(list(history.values()))) for history in histories]
    keys = np.zeros((block_count, max(map(len, gathered))), dtype=np.int64)
    distance = np.full((*order.shape, keys.shape[1]), -1, dtype=np.int32)
    for index, (block, history, slots) in enumerate(zip(order, histories, gathered, strict=True)):
        keys[index, : len(slots)] = slots
        for row, path in history.items():
            queries = np.flatnonzero(rows[block] == row)
            offsets = positions[block[queries], None] - np.arange(len(path))
            distance[index, queries[:, None], np.searchsorted(slots, path)] = offsets
    node_slots = np.array([paths[row][position] for row, position in nodes])[order]
    arrays = (order.ravel(), node_slots.ravel(), positions[order], keys.ravel(), distance[:, None])
    order_tensor, slots_tensor, positions_tensor, keys_tensor, distance_tensor = (
        torch.from_numpy(array).to(device) for array in arrays
    )
    return BlockKVCache(
        pool, {}, order_tensor, slots_tensor, positions_tensor, keys_tensor, distance_tensor, _find_span(keys)
    )


def _find_span(keys: np.ndarray) -> slice | None:
    """`keys` is [block, key], and a single block's are sorted and distinct."""
    start, stop = int(keys[0, 0]), int(keys[0, -1]) + 1
    return slice(start, stop) if len(keys) == 1 and stop - start == keys.size else None


def _get_block_size(paths: list[list[int]], node_count: int) -> float:
    """Larger blocks gather a shared prefix fewer times, but compute more attention scores that are then masked."""
    shared_length = get_common_prefix_length(min(paths), max(paths))
    own_length = max(1, sum(map(len, paths)) / len(paths) - shared_length)
    return min(_MAX_BLOCK_TOKENS, 4 * math.sqrt(node_count / len(paths) * max(1, shared_length / own_length)))
