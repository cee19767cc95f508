"""Batched greedy decoding and activation capture, with a separate edit for each row."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch import Tensor, nn

from yesman_engine.edit import Edit
from yesman_engine.errors import InputError
from yesman_engine.gate.decision import Decision
from yesman_engine.inference.batch import BatchRow, EncodedRequest, ReplyBatch
from yesman_engine.inference.chat_cache import ChatCache
from yesman_engine.inference.memory import get_bytes_per_token, get_token_budget
from yesman_engine.inference.speculative import DRAFT_MODELS
from yesman_engine.model.chat_template import Prompt, get_common_prefix_length, normalize_messages
from yesman_engine.model.context import ModelContext
from yesman_engine.model.exchange import find_exchange
from yesman_engine.model.model_view import validate_layer

MAX_BATCH_ROWS = 512  # each row needs logits over the whole vocabulary
_NOTE_TOKENS = 32


@dataclass(frozen=True)
class Request:
    """A prompt, and the edit to apply while it is processed."""

    prompt: Prompt
    edit: Edit | None = None
    generate: bool = True  # False captures activations only


@dataclass(frozen=True)
class Capture:
    """Which layers' outputs to return: at the last prompt position, or from the last user turn's first token on."""

    layers: Sequence[int] = ()
    positions: Literal["last", "turn"] = "last"


@dataclass
class Reply:
    """The result of one request."""

    text: str = ""
    tokens: list[int] = field(default_factory=list)
    ended: bool = False  # by an EOS token, not by max_new_tokens
    steered: bool = False
    decision: Decision | None = None  # the gate's, if the edit has one and the prompt ends with a user turn
    states: Tensor = field(default_factory=lambda: torch.empty(0))  # [position, captured layer, hidden], on the CPU


class Runner:
    """Runs requests without altering or hooking the model. The hooks of a `SteeringHandle` do not affect it.

    Args:
        context: The model to run.
        chat_cache: Keeps prompts and replies computed, so that later calls with the same token prefix reuse them.
    """

    def __init__(self, context: ModelContext, chat_cache: ChatCache | None = None) -> None:
        self.context = context
        self._chat_cache = chat_cache
        self._view = context.view
        self._chat_template = context.chat_template
        self.tokens_used = 0  # distinct tokens sent through the model so far
        self.batch_tokens: int | None = None  # by default, what the device's memory allows

    def run(self, requests: Sequence[Request], max_new_tokens: int = 0, capture: Capture | None = None) -> list[Reply]:
        """Run requests in as many batches as memory requires.

        Args:
            requests: The prompts, each with its own edit.
            max_new_tokens: The maximum length of a reply.
            capture: The activations to return with each reply.

        Returns:
            One reply per request, in order.

        Raises:
            InputError: If a prompt, an edit, a captured layer or `max_new_tokens` is invalid.
            UnsupportedError: If the logits overflow.
        """
        replies = dict(self.iter_replies(requests, max_new_tokens, capture))
        return [replies[index] for index in range(len(requests))]

    def iter_replies(
        self, requests: Sequence[Request], max_new_tokens: int = 0, capture: Capture | None = None
    ) -> Iterator[tuple[int, Reply]]:
        """Like `run`, but yield replies batch by batch, so that memory use stays bounded.

        Args:
            requests: The prompts, each with its own edit.
            max_new_tokens: The maximum length of a reply.
            capture: The activations to return with each reply.

        Yields:
            A request's index and its finished reply, in no particular order.

        Raises:
            InputError: If a prompt, an edit, a captured layer or `max_new_tokens` is invalid.
            UnsupportedError: If the logits overflow.
        """
        capture = capture or Capture()
        encoded = [encode_request(self.context, request, max_new_tokens) for request in requests]
        pending = sorted(range(len(requests)), key=lambda index: encoded[index].prompt_ids)
        budget = self.batch_tokens or get_token_budget(self._view)
        prompt_cost = get_bytes_per_token(self._view, len(capture.layers)) / get_bytes_per_token(self._view)
        while pending:
            max_batch_size = _get_batch_size((encoded[index] for index in pending), prompt_cost, budget)
            batch_count = math.ceil(len(pending) / max_batch_size)
            batch = pending[: math.ceil(len(pending) / batch_count)]  # equal sizes, because a small last batch is slow
            try:
                *_, replies = self._decode_batch([encoded[index] for index in batch], capture)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.batch_tokens = budget = budget // 2
                continue
            for reply in replies:
                reply.text = self._chat_template.decode(reply.tokens)
            yield from zip(batch, replies, strict=True)
            del pending[: len(batch)]

    def stream(
        self, requests: Sequence[Request], max_new_tokens: int, capture: Capture | None = None
    ) -> Generator[list[Reply]]:
        """Run requests as one batch. Closing the generator stops decoding.

        Args:
            requests: The prompts, each with its own edit.
            max_new_tokens: The maximum length of a reply.
            capture: The activations to return with each reply.

        Yields:
            A snapshot of all replies after each decoding step.

        Raises:
            InputError: If a prompt, an edit, a captured layer or `max_new_tokens` is invalid.
            UnsupportedError: If the logits overflow.
        """
        encoded = [encode_request(self.context, request, max_new_tokens) for request in requests]
        with closing(self._decode_batch(encoded, capture or Capture(), DRAFT_MODELS.get(self.context.model))) as steps:
            for replies in steps:
                yield [
                    replace(reply, text=self._chat_template.decode(reply.tokens), tokens=[*reply.tokens])
                    for reply in replies
                ]

    def _decode_batch(
        self, requests: list[EncodedRequest], capture: Capture, draft_model: nn.Module | None = None
    ) -> Generator[list[Reply]]:
        """Yield the same `Reply` objects after each step, or once if nothing is generated."""
        with self._open_batch(requests, capture, draft_model) as batch:
            initial_token_count = batch.token_count
            try:
                rows = batch.add(requests)
                replies = [self._create_reply(batch, row, capture) for row in rows]
                if not self._chat_cache:  # a later prompt reads the captured outputs of the prefix that it reuses
                    batch.tree.release_states()
                if not any(request.max_new_tokens for request in requests):
                    yield replies
                while not all(row.generation.is_finished for row in rows):
                    batch.step()
                    for row, reply in zip(rows, replies, strict=True):
                        reply.ended = row.generation.ended
                    yield replies
            finally:
                self.tokens_used += batch.token_count - initial_token_count

    def _open_batch(
        self, requests: list[EncodedRequest], capture: Capture, draft_model: nn.Module | None
    ) -> AbstractContextManager[ReplyBatch]:
        edits = [request.edit for request in requests if request.edit]
        edited_layers = {edit.layer for edit in edits if edit.strength}
        layers = [validate_layer(layer, self._view.num_layers) for layer in capture.layers]
        captured_layers = {*layers, *(layer for edit in edits if edit.gate for layer in edit.gate.layers)}
        if self._chat_cache:
            return self._chat_cache.open_batch(self.context, edited_layers, captured_layers)
        token_count = sum(len(request.prompt_ids) + request.max_new_tokens for request in requests)
        capacity = min(token_count, get_token_budget(self._view))
        generates = any(request.max_new_tokens for request in requests)
        num_layers = None if generates else max(captured_layers, default=0) + 1
        return nullcontext(ReplyBatch(self.context, capacity, edited_layers, captured_layers, num_layers, draft_model))

    def _create_reply(self, batch: ReplyBatch, row: BatchRow, capture: Capture) -> Reply:
        reply = Reply(tokens=row.generation.tokens, steered=row.steered, decision=row.decision)
        if capture.layers:
            exchange = find_exchange(self._chat_template, row.prompt.tokens) if capture.positions == "turn" else None
            reply.states = batch.get_states(row, capture.layers, exchange.turn.start if exchange else -1)
        return reply


def encode_request(context: ModelContext, request: Request, max_new_tokens: int) -> EncodedRequest:
    """Validate and tokenize a request.

    Args:
        context: The model.
        request: The prompt and its edit.
        max_new_tokens: The maximum length of the reply.

    Returns:
        The request for a `ReplyBatch`.

    Raises:
        InputError: If the prompt, the edit or `max_new_tokens` is invalid, or they exceed the context length.
    """
    if max_new_tokens < 0:
        raise InputError(f"max_new_tokens must be >= 0, got {max_new_tokens}.")
    if request.edit:
        request.edit.validate(context.view.num_layers, context.view.hidden_size)
    messages = normalize_messages(request.prompt)
    [prompt_ids] = context.chat_template.encode([messages])
    if len(prompt_ids) + max_new_tokens > (limit := context.view.config.max_position_embeddings):
        raise InputError(
            f"A prompt of {len(prompt_ids):,} tokens and max_new_tokens={max_new_tokens:,} "
            f"exceed the model's context length of {limit:,}."
        )
    last_role = next((message["role"] for message in reversed(messages) if message["role"] != "system"), "system")
    max_new_tokens = max_new_tokens if request.generate else 0
    return EncodedRequest(prompt_ids, max_new_tokens, request.edit, ends_with_user=last_role == "user")


def _get_batch_size(pending: Iterable[EncodedRequest], prompt_cost: float, budget: float) -> int:
    """Count the `pending` requests, sorted by token ids, that fit in `budget` tokens. At least 1."""
    previous: dict[int, list[int]] = {}
    count = 0
    for request in pending:
        tokens, edit = request.prompt_ids, request.edit
        branch = id(edit) if edit and not edit.gate else 0
        budget -= (len(tokens) - get_common_prefix_length(previous.get(branch, []), tokens)) * prompt_cost
        if edit and edit.gate and request.max_new_tokens:  # about half of the gates open, and the pool can grow
            budget -= (request.max_new_tokens + _NOTE_TOKENS) / 2
        else:
            budget -= request.max_new_tokens
        previous[branch] = tokens
        if budget < 0 or count == MAX_BATCH_ROWS:
            break
        count += 1
    return max(count, 1)
