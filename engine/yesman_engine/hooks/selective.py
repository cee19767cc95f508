"""Selective steering inside a caller's forward pass.

The opening is computed in a shadow sequence with a cache of its own. Its last layer's output replaces the caller's, so
the caller still picks the tokens, and the caller's key-value cache never holds the note or the direction.
"""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from yesman_engine.edit import Edit
from yesman_engine.gate.decision import Decider, Decision, DecisionRequest
from yesman_engine.gate.opening import build_opening
from yesman_engine.hooks.cache_history import ActiveOpening
from yesman_engine.hooks.forward_context import ForwardContext, RowContext
from yesman_engine.hooks.shadow_cache import ShadowCache, ShadowRequest
from yesman_engine.inference.scope import enter_inference
from yesman_engine.model.context import ModelContext
from yesman_engine.reading import Reading, compute_reading
from yesman_engine.vector import Vector


class SelectiveHook:
    """Decides on each prompt of a pass, and writes the openings. It is safe to call from several threads.

    Args:
        context: The model.
        edits: Every edit that a row may have.
        vector: Supplies the readout of each `Reading`. Without it there are no readings.
    """

    def __init__(self, context: ModelContext, edits: Sequence[Edit], vector: Vector | None) -> None:
        self._context, self._vector = context, vector
        self._decider = Decider(context)
        self._edited_layers = {edit.layer for edit in edits}
        thresholds = [edit.threshold for edit in edits]
        self._min_threshold = min(thresholds + ([vector.selective.threshold] if vector and vector.selective else []))
        self._gate_layers = {layer for edit in edits if edit.gate for layer in edit.gate.layers}
        self.captured_layers = self._gate_layers.union(range(vector.layer + 1) if vector else ())
        self._thread_state = threading.local()
        self._identity = object()

    def clear_caches(self) -> None:
        """Drop every thread's shadow cache and decisions, which belong to one device and dtype."""
        self._thread_state = threading.local()

    def needs_layer_outputs(self, forward_context: ForwardContext) -> bool:
        """Whether a pass decides on a prompt or writes an opening. Otherwise this thread's shadow cache is freed."""
        if any(self._plan_shadow(row, forward_context.past_length) for row in forward_context.rows):
            return True
        if not forward_context.has_prompt:
            self._thread_state.shadow_cache = None
        return forward_context.has_prompt

    def capture(self, forward_context: ForwardContext, layer: int, hidden: Tensor) -> None:
        """Keep what the decisions and readings of this pass need of a layer's output."""
        if layer in self._gate_layers:
            forward_context.states[layer] = hidden.detach()
        last = hidden.shape[1] - 1
        positions = [
            row.indices[row.exchange.turn.last_prompt_index] - forward_context.past_length if row.exchange else last
            for row in forward_context.rows
        ]
        if set(positions) == {last}:  # an index list is copied to the device, which synchronizes it
            forward_context.last_states[layer] = hidden.detach()[:, last].clone()
        else:
            forward_context.last_states[layer] = hidden.detach()[range(len(positions)), positions]

    def start_openings(self, forward_context: ForwardContext, edits: Sequence[Edit]) -> list[Reading | None]:
        """Decide on the rows whose reply starts in this pass, and return their readings."""
        readings: list[Reading | None] = []
        decisions, last_states = self._decide(forward_context, edits), self._stack_last_states(forward_context)
        for index, (row, edit) in enumerate(zip(forward_context.rows, edits, strict=True)):
            if row.exchange is None or (decision := decisions.get(index)) is None:
                readings.append(None)
                continue
            if opening := build_opening(row.exchange, edit, decision):
                reply_start = row.indices[row.exchange.turn.last_prompt_index] + 1
                row.active_opening = ActiveOpening(opening, reply_start, self._identity)
            turn = row.exchange.decode_turn()
            readings.append(
                compute_reading(self._vector, last_states[index], decision, *turn) if self._vector else None
            )
        return readings

    def write_openings(self, forward_context: ForwardContext, hidden: Tensor) -> tuple[Tensor, dict[int, range]]:
        """Return the last layer's output with each opening's states in it, and the changed positions by row."""
        shadows = {
            index: shadow
            for index, row in enumerate(forward_context.rows)
            if (shadow := self._plan_shadow(row, forward_context.past_length))
        }
        cache = getattr(self._thread_state, "shadow_cache", None)
        self._thread_state.shadow_cache = None  # an interrupted pass leaves it inconsistent
        if not shadows:
            return hidden, {}
        cache = cache or ShadowCache(self._context.view, self._edited_layers)
        outputs = cache.compute_outputs(list(shadows.values()))
        self._thread_state.shadow_cache = cache
        hidden = hidden.clone()
        for (index, shadow), states in zip(shadows.items(), outputs, strict=True):
            hidden[index, shadow.positions.start : shadow.positions.stop] = states.to(hidden)
        return hidden, {index: shadow.positions for index, shadow in shadows.items()}

    def _plan_shadow(self, row: RowContext, past_length: int) -> ShadowRequest | None:
        """Return None unless this pass predicts a token of the row's opening."""
        active = row.active_opening
        if active is None or active.owner is not self._identity:
            return None
        reply_ids = row.tokens[active.reply_start :]
        first = last = max(0, past_length + 1 - active.reply_start)  # counts of reply tokens before a prediction
        while last <= len(reply_ids) and not active.opening.is_complete(reply_ids[:last]):
            last += 1
        if last == first:
            return None
        offset = active.reply_start - 1 - past_length
        opening, known_ids = active.opening, reply_ids[: last - 1]
        positions = range(offset + first, offset + last)
        return ShadowRequest(opening.build_sequence(known_ids), positions, opening.get_remaining_draft(known_ids))

    def _decide(self, forward_context: ForwardContext, edits: Sequence[Edit]) -> dict[int, Decision]:
        """Beams repeat a prompt, and a call without a cache repeats it in every pass, so decisions are reused."""
        previous: dict[object, Decision] = getattr(self._thread_state, "decisions", {})
        keys, requests = {}, {}
        for index, (row, edit) in enumerate(zip(forward_context.rows, edits, strict=True)):
            if row.exchange and edit.gate:
                key = keys[index] = (edit.gate, *row.exchange.prompt_ids)
                turn = row.exchange.turn
                positions = [
                    position - forward_context.past_length
                    for position in row.indices[turn.start : turn.last_prompt_index + 1]
                ]
                if key not in previous:
                    states = [forward_context.states[layer][index, positions].cpu() for layer in edit.gate.layers]
                    requests[key] = DecisionRequest(
                        edit.gate, row.exchange, torch.stack(states, 1), self._min_threshold
                    )
        decisions = dict(previous)
        if requests:
            with enter_inference(self._context.view):
                decisions |= zip(requests, self._decider.decide(list(requests.values())), strict=True)
        self._thread_state.decisions = {key: decisions[key] for key in keys.values()}
        return {index: decisions[key] for index, key in keys.items()}

    def _stack_last_states(self, forward_context: ForwardContext) -> Tensor:
        """Return the readout's input in one transfer to the CPU: [row, layer, hidden]. Empty without a vector."""
        if self._vector is None:
            return torch.empty(0)
        states = [forward_context.last_states[layer] for layer in range(self._vector.layer + 1)]
        return torch.stack([state.to(states[0].device) for state in states], 1).cpu()
