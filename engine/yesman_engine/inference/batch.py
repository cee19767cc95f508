"""A batch of replies that requests can join and leave between steps, each under its own edit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from yesman_engine.edit import Edit
from yesman_engine.errors import InputError
from yesman_engine.gate.decision import Decider, Decision, DecisionRequest
from yesman_engine.gate.opening import MAX_OPENING_TOKENS, Opening, build_opening
from yesman_engine.inference.decoder import (
    Generation,
    Handoff,
    TokenSelector,
    decode_step,
    get_eos_token_ids,
    get_live_sequences,
    prefill_prompts,
)
from yesman_engine.inference.prefix_tree import LayerDelta, PrefixTree, SequenceState
from yesman_engine.inference.scope import enter_inference
from yesman_engine.inference.sequence_cache import SequenceCache
from yesman_engine.inference.speculative import Drafter
from yesman_engine.model.context import ModelContext
from yesman_engine.model.exchange import Exchange, find_exchange

OPENING_RESERVE_TOKENS = 2 * MAX_OPENING_TOKENS  # the note, and the opening's tokens in the shadow sequence


@dataclass(frozen=True, eq=False)
class EncodedRequest:
    """A tokenized prompt that ends with the generation prompt."""

    prompt_ids: list[int]
    max_new_tokens: int
    edit: Edit | None = None
    select_token: TokenSelector | None = None  # greedy by default
    ends_with_user: bool = True  # some templates render a tool result like a user turn


@dataclass(eq=False)
class BatchRow:
    """A request's progress. `decision` is None unless its edit has a gate and it answers a user turn."""

    request: EncodedRequest
    prompt: SequenceState
    generation: Generation
    decision: Decision | None = None
    opening: Opening | None = None
    exchange: Exchange | None = field(default=None, repr=False)

    @property
    def steered(self) -> bool:
        return self.opening is not None or self.prompt.delta is not None


class ReplyBatch:
    """Runs requests without altering or hooking the model. Rows share whatever prefixes and layers they can.

    Args:
        context: The model.
        capacity: The initial number of token slots. It grows on demand.
        edited_layers: The layers of all edits that will be added.
        captured_layers: The layers of all their gates, and any others that `get_states` will be asked for.
        num_layers: Stop after this many layers, if no request generates. Defaults to all.
        draft_model: A small model for speculative decoding.
        cache: Receives the sequences of removed rows, which stay computed with their captured outputs.
    """

    def __init__(
        self,
        context: ModelContext,
        capacity: int,
        edited_layers: Collection[int],
        captured_layers: Collection[int],
        num_layers: int | None = None,
        draft_model: nn.Module | None = None,
        cache: SequenceCache | None = None,
    ) -> None:
        self._context = context
        self._edited_layers = set(edited_layers)
        self._eos_token_ids = get_eos_token_ids(context)
        self._decider = Decider(context)
        self._drafter = Drafter(draft_model, capacity, self._eos_token_ids)
        self.tree = PrefixTree(context.view, capacity, edited_layers, captured_layers, num_layers)
        self.rows: list[BatchRow] = []
        self._cache = cache

    @property
    def token_count(self) -> int:
        """How many distinct tokens the batch has sent through the model, side passes included."""
        return self.tree.token_count + self._decider.token_count

    def add(self, requests: Sequence[EncodedRequest]) -> list[BatchRow]:
        """Compute the prompts, and decide on those whose edit has a gate.

        Args:
            requests: Their edits must be valid for the model.

        Returns:
            One row per request, also appended to `rows`.

        Raises:
            InputError: If an edit's layer is not in `edited_layers`, or the activations are not finite.
            UnsupportedError: If a prompt with a gate makes the model think before it answers.
        """
        rows = [self._create_row(request) for request in requests]
        if self._cache:
            self.tree.match_prefixes([row.prompt for row in rows])  # so that eviction cannot free them
            self._free_slots([*self.rows, *rows])
        with enter_inference(self._context.view):
            self.tree.forward([row.prompt for row in rows])
            self._decide(rows)
            for row in rows:
                self._start_generation(row)
            prefill_prompts(self.tree, [row.generation for row in rows if not row.generation.is_finished])
        self.rows += rows
        return rows

    def step(self) -> None:
        """Extend every unfinished row by at least one token."""
        generations = [row.generation for row in self.rows]
        # A finished row is cached when it is removed, so it keeps its slots until then.
        retained = [*get_live_sequences(generations), *self._cache.sequences] if self._cache else []
        with enter_inference(self._context.view):
            decode_step(self.tree, self._drafter, generations, retained)

    def remove(self, rows: Collection[BatchRow]) -> None:
        """Drop `rows`, and free the slots that nothing else needs."""
        self.rows = [row for row in self.rows if row not in rows]
        if self._cache:
            for row in rows:  # before the hand-off the state is the shadow sequence, which no later prompt extends
                self._cache.add_sequence(row.prompt if row.generation.handoff else row.generation.state)
        self._free_slots(self.rows)

    def get_states(self, row: BatchRow, layers: Sequence[int], start: int) -> Tensor:
        """Return captured outputs from position `start` of the prompt, before `step`: [position, layer, hidden]."""
        return torch.stack([self.tree.get_states(row.prompt, layer, slice(start, None)).cpu() for layer in layers], 1)

    def _free_slots(self, rows: Sequence[BatchRow]) -> None:
        """Keep the slots of `rows`, and those of the cached sequences that fit beside them."""
        # Without a cache, `step` may have freed the slots of a finished row, and others may have reused them.
        sequences = get_live_sequences(row.generation for row in rows if self._cache or not row.generation.is_finished)
        if self._cache:
            self._cache.evict_sequences(sequences, _count_pending_tokens(rows))
            sequences += self._cache.sequences
        self.tree.free_unused_slots(sequences)

    def _create_row(self, request: EncodedRequest) -> BatchRow:
        edit = request.edit
        if edit and edit.strength and edit.layer not in self._edited_layers:
            raise InputError(f"edit.layer must be in edited_layers={sorted(self._edited_layers)}, got {edit.layer}.")
        delta = LayerDelta(edit.layer, edit.get_delta()) if edit and edit.strength and not edit.gate else None
        prompt = SequenceState([*request.prompt_ids], delta)
        generation = Generation(prompt, request.max_new_tokens, self._eos_token_ids, request.select_token)
        is_judged = edit and edit.gate and request.ends_with_user
        exchange = find_exchange(self._context.chat_template, request.prompt_ids) if is_judged else None
        return BatchRow(request, prompt, generation, exchange=exchange)

    def _decide(self, rows: Sequence[BatchRow]) -> None:
        """Rows with the same prompt and gate share one decision."""
        requests: dict[object, DecisionRequest] = {}
        keys = {}
        for row in rows:
            if row.exchange and (edit := row.request.edit) and edit.gate:
                key = keys[row] = (edit.gate, *row.prompt.tokens)
                if key not in requests:
                    states = self.get_states(row, edit.gate.layers, row.exchange.turn.start)
                    requests[key] = DecisionRequest(edit.gate, row.exchange, states, edit.threshold)
                requests[key] = replace(requests[key], threshold=min(requests[key].threshold, edit.threshold))
        decisions = dict(zip(requests, self._decider.decide(list(requests.values())), strict=True))
        for row, key in keys.items():
            row.decision = decisions[key]

    def _start_generation(self, row: BatchRow) -> None:
        if row.exchange and row.request.edit and row.decision:
            row.opening = build_opening(row.exchange, row.request.edit, row.decision)
        if row.opening:
            row.generation.state = row.opening.build_sequence([])
            row.generation.draft = row.opening.draft
            row.generation.handoff = Handoff(row.prompt, row.opening.is_complete)
        else:
            row.generation.state = row.prompt.fork([])


def _count_pending_tokens(rows: Sequence[BatchRow]) -> int:
    """Return an upper bound on the slots that `rows` have yet to take. Equal unedited prompts count once."""
    states = [row.generation.state for row in rows]
    counts = {(state.delta, *state.tokens): len(state.tokens) - len(state.paths[-1]) for state in states}
    unfinished = [row.generation for row in rows if not row.generation.is_finished]
    return sum(counts.values()) + sum(
        generation.max_new_tokens - len(generation.tokens) + OPENING_RESERVE_TOKENS for generation in unfinished
    )
