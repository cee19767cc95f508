"""Runs token sequences through a model as a prefix tree, so that each distinct prefix is computed once.

The layers are split into segments after every edited layer. In each segment two sequences share a position while
their tokens and their edits in earlier segments are equal. Sequences that differ only in their edit therefore share
all layers up to it, and a sequence without an edit shares everything with its copies.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from inspect import signature
from typing import Any

import torch
from torch import Tensor

from yesman_engine.cpu.fused_layer import select_layer_forward
from yesman_engine.inference.kv_cache import BlockKVCache, SlotPool, build_block_cache
from yesman_engine.model.model_view import ModelView

TOKENS_PER_PASS = {"cpu": 384, "cuda": 8192, "mps": 2048}


@dataclass(frozen=True, eq=False)
class LayerDelta:
    """A vector that is added to the output of `layer`, at position `start` and all later ones."""

    layer: int
    values: Tensor  # [hidden]
    start: int = 0


@dataclass(eq=False)
class SequenceState:
    """One row of a batch. `paths` holds its slot at each computed position, for each segment."""

    tokens: list[int]
    delta: LayerDelta | None = None
    paths: list[list[int]] = field(default_factory=list)

    def fork(self, tokens: Iterable[int]) -> "SequenceState":
        return replace(self, tokens=[*self.tokens, *tokens], paths=[[*path] for path in self.paths])


@dataclass
class LayerSegment:
    """Consecutive layers with no edit between them, and their storage."""

    layers: range
    pool: SlotPool
    captured_states: SlotPool = field(default_factory=lambda: SlotPool(0))
    slots: dict[tuple[int, int, int], int] = field(default_factory=dict)  # by previous slot, input and delta
    free_slots: list[int] = field(default_factory=list)  # writable again; the lowest index is last


class PrefixTree:
    """Stores the keys and values of all sequences that it has computed, until their slots are freed.

    Args:
        view: The model.
        capacity: The initial number of slots. It grows on demand.
        edited_layers: The layers that a sequence's delta may apply to.
        captured_layers: The layers whose outputs `get_states` returns.
        num_layers: Stop after this many layers. Defaults to all.
    """

    def __init__(
        self,
        view: ModelView,
        capacity: int,
        edited_layers: Collection[int] = (),
        captured_layers: Collection[int] = (),
        num_layers: int | None = None,
    ) -> None:
        self._view = view
        num_layers = num_layers or view.num_layers
        self.token_count = 0  # how many distinct tokens have entered the model
        starts = [0, *sorted({layer + 1 for layer in edited_layers if layer < num_layers})]
        spans = map(range, starts, [*starts[1:], num_layers])
        self.segments = [LayerSegment(layers, SlotPool(capacity)) for layers in spans]
        self._captured_layers = set(captured_layers)
        self._layer_forwards = [select_layer_forward(view, layer) for layer in range(num_layers)]
        self._deltas = [torch.zeros(view.hidden_size)]
        self._delta_ids = {self._deltas[0].numpy().tobytes(): 0}
        self._rotary_by_type = "layer_type" in signature(view.decoder.rotary_emb.forward).parameters

    def forward(self, rows: Sequence[SequenceState]) -> None:
        """Compute every position of `rows` that is not yet in the tree."""
        for row in rows:
            row.paths = row.paths or [[] for _ in self.segments]
        for index, segment in enumerate(self.segments):
            nodes, sources, delta_ids = self._assign_slots(index, rows)
            self.token_count += 0 if index else len(nodes)
            if len(segment.slots) > segment.pool.capacity:
                segment.pool.capacity = 3 * len(segment.slots) // 2
            segment.captured_states.capacity = segment.pool.capacity
            pass_count = math.ceil(len(nodes) / TOKENS_PER_PASS.get(self._view.device.type, 2048))
            for pass_index in range(pass_count):
                chunk = slice(pass_index * len(nodes) // pass_count, (pass_index + 1) * len(nodes) // pass_count)
                inputs = self._get_segment_inputs(index, sources[chunk], delta_ids[chunk])
                self._forward_segment(
                    segment,
                    inputs,
                    build_block_cache(segment.pool, [row.paths[index] for row in rows], nodes[chunk], inputs.device),
                )

    def match_prefixes(self, rows: Sequence[SequenceState]) -> None:
        """Extend the paths of `rows` by the positions that are already in the tree, without computing any."""
        for row in rows:
            row.paths = row.paths or [[] for _ in self.segments]
            for index, segment in enumerate(self.segments):
                for key in self._iter_slot_keys(index, row):
                    if key not in segment.slots:
                        break
                    row.paths[index].append(segment.slots[key])

    def get_states(self, row: SequenceState, layer: int, span: slice = slice(None)) -> Tensor:
        """Return a captured layer's output for `row`, before any edit at that layer: [position, hidden]."""
        index = next(index for index, segment in enumerate(self.segments) if layer in segment.layers)
        return self.segments[index].captured_states.read(layer, row.paths[index][span])

    def release_states(self) -> None:
        """Free the captured outputs and stop capturing. They are not read during decoding."""
        self._captured_layers = set()
        for segment in self.segments:
            segment.captured_states = SlotPool(0)

    def free_unused_slots(self, rows: Collection[SequenceState]) -> None:
        """Free every slot that is in no path of `rows`, and every delta that no remaining slot depends on."""
        for index, segment in enumerate(self.segments):
            used = {slot for row in rows if row.paths for slot in row.paths[index]}
            segment.free_slots += [slot for slot in segment.slots.values() if slot not in used]
            segment.free_slots.sort(reverse=True)  # a single sequence then stays contiguous, and needs no gather
            segment.slots = {key: slot for key, slot in segment.slots.items() if slot in used}
        used_ids = {0, *(delta_id for segment in self.segments[1:] for _, _, delta_id in segment.slots)}
        self._delta_ids = {data: delta_id for data, delta_id in self._delta_ids.items() if delta_id in used_ids}

    def get_outputs(self, slots: Sequence[int]) -> Tensor:
        """Return the last layer's output at `slots` of the last segment, after any edit: [slot, hidden]."""
        return self.segments[-1].pool.read("output", slots)

    def compute_logits(self, slots: Sequence[int]) -> Tensor:
        """Compute the next-token logits at `slots` of the last segment: [slot, vocabulary]."""
        return self._view.compute_logits(self.get_outputs(slots)).float()

    def _assign_slots(
        self, index: int, rows: Sequence[SequenceState]
    ) -> tuple[list[tuple[int, int]], list[int], list[int]]:
        """Extend each row's path in a segment. Return the new nodes, their inputs and their delta ids."""
        segment = self.segments[index]
        nodes, sources, delta_ids = [], [], []
        for row_index, row in enumerate(rows):
            path = row.paths[index]
            for key in self._iter_slot_keys(index, row):
                if key not in segment.slots:
                    segment.slots[key] = segment.free_slots.pop() if segment.free_slots else len(segment.slots)
                    nodes.append((row_index, len(path)))
                    sources.append(key[1])
                    delta_ids.append(key[2])
                path.append(segment.slots[key])
        return nodes, sources, delta_ids

    def _iter_slot_keys(self, index: int, row: SequenceState) -> Iterator[tuple[int, int, int]]:
        """Yield the key of each position after the row's path in a segment. The caller appends each key's slot."""
        path, input_path = row.paths[index], row.paths[index - 1] if index else row.tokens
        delta = row.delta if row.delta and row.delta.layer == self.segments[index].layers.start - 1 else None
        delta_id, delta_start = (self._intern_delta(delta.values), delta.start) if delta else (0, 0)
        for position in range(len(path), len(input_path)):
            yield path[-1] if path else -1, input_path[position], delta_id if position >= delta_start else 0

    def _intern_delta(self, delta: Tensor) -> int:
        delta = delta.cpu() + 0.0  # turns -0.0 into 0.0, so that strength 0 is the unsteered row
        if (data := delta.numpy().tobytes()) not in self._delta_ids:
            delta_id = min(set(range(len(self._deltas) + 1)).difference(self._delta_ids.values()))
            self._delta_ids[data] = delta_id
            self._deltas[delta_id : delta_id + 1] = [delta]  # replaces a freed delta, or appends
        return self._delta_ids[data]

    def _get_segment_inputs(self, index: int, sources: list[int], delta_ids: list[int]) -> Tensor:
        if index == 0:
            return self._view.embed_tokens(sources)
        hidden = self.segments[index - 1].pool.read("output", sources)
        return hidden + torch.stack(self._deltas).to(hidden)[delta_ids]

    def _forward_segment(self, segment: LayerSegment, inputs: Tensor, cache: BlockKVCache) -> None:
        decoder = self._view.decoder
        hidden = inputs[cache.order].unflatten(0, cache.positions.shape)
        layer_kwargs: dict[str, dict[str, Any]] = {}
        for layer in segment.layers:
            if (layer_type := self._view.get_layer_type(layer)) not in layer_kwargs:
                window = decoder.config.sliding_window if layer_type == "sliding_attention" else None
                rotary = decoder.rotary_emb(hidden, cache.positions, *([layer_type] if self._rotary_by_type else []))
                layer_kwargs[layer_type] = {
                    "attention_mask": cache.build_attention_mask(window, hidden.dtype),
                    "position_embeddings": rotary,
                }
            hidden = self._layer_forwards[layer](hidden, cache=cache, **layer_kwargs[layer_type])
            if layer in self._captured_layers:
                segment.captured_states.write(layer, cache.slots, hidden.flatten(0, 1))
        segment.pool.write("output", cache.slots, hidden.flatten(0, 1))
