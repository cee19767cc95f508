"""Finds the current reply in each row of a caller's forward pass, and rejects passes that cannot be steered."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from yesman_engine.errors import UnsupportedError
from yesman_engine.hooks.cache_history import UNKNOWN_TOKEN, RowHistory, get_history, match_rows
from yesman_engine.model.chat_template import ChatTemplate, find_subsequence
from yesman_engine.model.exchange import Exchange, find_exchange

_SPLIT_TURN_MESSAGE = (
    "Selective steering must see the user's turn and the reply's header in one forward pass. Apply the chat template "
    "with add_generation_prompt=True (and enable_thinking=False on a thinking model), and do not split the turn "
    "with prefill_chunk_size or a cache that ends inside it."
)
_SINGLE_TOKEN_MESSAGE = (
    "Selective steering must see the whole prompt in one forward pass, but got a single token without a cache, as "
    "under guidance_scale."
)
_UNKNOWN_PREFIX_MESSAGE = (
    "Selective steering must see the whole chat, including its system prompt, but the cache holds tokens that it did "
    "not record. Fill the cache while steering is attached, or pass all input_ids to `generate`."
)
_UNKNOWN_ROWS_MESSAGE = (
    "The cache's rows changed during a steered opening, and no longer match the recorded ones. Keep the cached values "
    "unchanged, and in a quantized or offloaded cache also the rows."
)


def get_past_length(kwargs: Mapping[str, Any]) -> int:
    cache = get_kv_cache(kwargs)
    return int(cache.get_seq_length()) if hasattr(cache, "get_seq_length") else 0  # a paged cache has no single length


def get_kv_cache(kwargs: Mapping[str, Any]) -> Any:
    return kwargs["cache"] if kwargs.get("cache") is not None else kwargs.get("past_key_values")


def is_packed(kwargs: Mapping[str, Any]) -> bool:
    """Whether one row holds several sequences, as under `generate_batch` or a flattening collator."""
    positions, cache = kwargs.get("position_ids"), get_kv_cache(kwargs)
    if kwargs.get("cu_seq_lens_q") is not None or not (cache is None or hasattr(cache, "get_seq_length")):
        return True
    if positions is None or positions.shape[-1] < 3:
        return False
    # Padding also resets position ids, but they do not then increase from 0 again.
    restarts = (positions[..., :-2] > 1) & (positions[..., 1:-1] == 0) & (positions[..., 2:] == 1)
    return bool(restarts.any())


@dataclass
class RowContext(RowHistory):
    """One row of a pass. `tokens` includes padding and the cached tokens."""

    starts_reply: bool = False  # whether this pass computes the last prompt token of the row's last reply
    exchange: Exchange | None = None  # set if that reply answers a user turn
    indices: list[int] = field(default_factory=list)  # in `tokens`, of each token of `exchange.prompt_ids`


class ForwardContext:
    """The state of one forward pass.

    Args:
        template: The model's chat template.
        kwargs: The arguments of the pass, by name.
        sequences: All token ids so far, if `generate` made the pass.

    Raises:
        UnsupportedError: If the pass has no input ids, is packed or right-padded, splits a user turn, or continues
            a chat or an opening whose earlier tokens are unknown.
        InputError: If the last message's role is a misspelling of "user".
    """

    def __init__(self, template: ChatTemplate, kwargs: Mapping[str, Any], sequences: Tensor | None) -> None:
        ids, mask = kwargs.get("input_ids"), kwargs.get("attention_mask")
        if ids is None:
            raise UnsupportedError("Selective steering finds the user's turn in token ids: pass input_ids, not embeds.")
        if is_packed(kwargs):
            raise UnsupportedError(
                "Selective steering does not support packed batches. Give each chat a row of its own."
            )
        self._template = template
        self.sequences = sequences
        self.past_length, new_rows = get_past_length(kwargs), ids.tolist()
        cache = get_kv_cache(kwargs) if self.past_length else None
        if get_history(cache) is None and any(template.user_header_ids[0] not in tokens for tokens in new_rows):
            if self.past_length or ids.shape[1] == 1:
                raise UnsupportedError(_SPLIT_TURN_MESSAGE if self.past_length else _SINGLE_TOKEN_MESSAGE)
            raise UnsupportedError(f"The prompt is not a chat. {_SPLIT_TURN_MESSAGE}")
        self.rows = _build_rows(cache, self.past_length, new_rows, sequences)
        self.states: dict[int, Tensor] = {}  # by layer: [row, position, hidden]
        self.last_states: dict[int, Tensor] = {}  # by layer, at each row's last prompt token: [row, hidden]
        # A single-token decoding step can start a reply only if it completes the assistant's header.
        header_end_ids = (template.assistant_header_ids[-1], template.generation_prompt_ids[-1])
        for index, (row, tokens) in enumerate(zip(self.rows, new_rows, strict=True)):
            if len(tokens) > 1 or tokens[0] in header_end_ids:
                self._scan_row(row, mask[index].tolist() if isinstance(mask, Tensor) and mask.ndim == 2 else None)
        self.has_prompt = any(row.starts_reply for row in self.rows)

    def has_opening(self, length: int) -> bool:
        """Whether the token after the first `length` belongs to an opening in any row."""
        return any(row.is_in_opening(length) for row in self.rows)

    def _scan_row(self, row: RowContext, mask: list[int] | None) -> None:
        template = self._template
        indices = _find_unpadded_indices(template, row.tokens, mask)
        tokens = [row.tokens[index] for index in indices]
        past_length = bisect_left(indices, self.past_length)
        replies = template.find_replies(tokens)
        if _ends_before_generation_prompt(template, tokens, past_length, replies):
            raise UnsupportedError(_SPLIT_TURN_MESSAGE)
        header_start = replies[-1].start - len(template.assistant_header_ids) if replies else -1
        if not replies or header_start + len(template.reply_prompt_ids) <= past_length:
            return
        if header_start < past_length and len(tokens) < header_start + len(template.reply_prompt_ids):
            raise UnsupportedError(_SPLIT_TURN_MESSAGE)
        if UNKNOWN_TOKEN in tokens:
            raise UnsupportedError(_UNKNOWN_PREFIX_MESSAGE)
        row.starts_reply, row.active_opening = True, None
        row.exchange, row.indices = find_exchange(template, tokens, replies[-1]), indices
        if row.exchange is None:
            return
        if row.indices[row.exchange.turn.start] < self.past_length:
            raise UnsupportedError(_SPLIT_TURN_MESSAGE)
        suffix = row.tokens[row.indices[row.exchange.turn.last_prompt_index] + 1 :]
        is_masked = not any(mask[-len(suffix) :]) if mask else set(suffix) == {template.tokenizer.pad_token_id}
        if suffix and is_masked:
            raise UnsupportedError("The batch is padded on the right, where replies start. Use padding_side='left'.")


def _build_rows(cache: Any, past_length: int, new_rows: list[list[int]], sequences: Tensor | None) -> list[RowContext]:
    matches = match_rows(cache, len(new_rows), past_length)
    pasts = [match or RowHistory([UNKNOWN_TOKEN] * past_length) for match in matches]
    if sequences is not None and sequences.shape == (len(new_rows), past_length + len(new_rows[0])):
        token_rows = sequences.tolist()
    elif not all(matches) and any(row.is_in_opening(past_length) for row in get_history(cache) or ()):
        raise UnsupportedError(_UNKNOWN_ROWS_MESSAGE)
    else:
        token_rows = [past.tokens + tokens for past, tokens in zip(pasts, new_rows, strict=True)]
    return [
        RowContext(tokens, past.active_opening, past.checksums) for past, tokens in zip(pasts, token_rows, strict=True)
    ]


def _find_unpadded_indices(template: ChatTemplate, tokens: list[int], mask: list[int] | None) -> list[int]:
    """Without a 2-D `mask`, as with a static cache, only leading pad tokens are recognized."""
    if mask is not None and len(mask) == len(tokens):
        return [index for index, is_visible in enumerate(mask) if is_visible]
    pad_token_id = template.tokenizer.pad_token_id
    return list(range(next((index for index, token in enumerate(tokens) if token != pad_token_id), 0), len(tokens)))


def _ends_before_generation_prompt(
    template: ChatTemplate, tokens: list[int], past_length: int, replies: list[range]
) -> bool:
    """Whether the row stops inside a user's turn of this pass, or after it without the reply's header."""
    from_end = find_subsequence(tokens[::-1], template.user_header_ids[::-1])
    start = len(tokens) - from_end
    # Markers inside a reply are generated text, or draft tokens that the model may still reject.
    if from_end < 0 or start < past_length or (replies and start <= replies[-1].stop):
        return False
    if tokens[start:] in ([], template.header_whitespace_ids):  # a cached prefix may end just before the user's text
        return False
    end = find_subsequence(tokens, template.turn_end_ids, start)
    return end < 0 or find_subsequence(tokens, template.turn_end_ids[:1], end + len(template.turn_end_ids)) < 0
