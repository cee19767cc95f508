"""Stores each row's tokens and opening on the caller's key-value cache, so that a copy of the cache keeps them.

A caller may crop the cache, and reorder, repeat or drop its rows, by any means. A row is therefore identified by a
checksum of its last layer's cached values, which depend on all earlier tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from yesman_engine.gate.opening import Opening

UNKNOWN_TOKEN = -1  # placeholder for a cached token that no hook recorded
_HISTORY_ATTRIBUTE = "yesman_rows"
_CHECKSUM_ELEMENTS = 16


@dataclass(frozen=True)
class ActiveOpening:
    """An opening that is being written. The reply starts at `reply_start` in the row's tokens."""

    opening: Opening
    reply_start: int
    owner: object  # identifies the handle, because a cache can outlive it

    def __deepcopy__(self, memo: dict[int, Any]) -> "ActiveOpening":
        return self


@dataclass
class RowHistory:
    """One row of a cache. `tokens` includes padding."""

    tokens: list[int]
    active_opening: ActiveOpening | None = None
    checksums: dict[int, int] = field(default_factory=dict)  # by position, where the cache's values are readable

    def crop(self, length: int) -> "RowHistory":
        """Return a copy with the first `length` tokens, and with the opening only if its whole prompt remains."""
        active = self.active_opening
        return RowHistory(
            self.tokens[:length], active if active and active.reply_start <= length else None, self.checksums
        )

    def is_in_opening(self, length: int) -> bool:
        """Whether the token after the first `length` belongs to an opening."""
        active = self.active_opening
        if active is None or not active.reply_start <= length <= len(self.tokens):
            return False
        return not active.opening.is_complete(self.tokens[active.reply_start : length])


def get_history(cache: Any) -> list[RowHistory] | None:
    return getattr(cache, _HISTORY_ATTRIBUTE, None)


def store_history(cache: Any, rows: Sequence[RowHistory], past_length: int) -> None:
    """Record `rows` after a pass that added their tokens from `past_length` on."""
    checksums = _compute_checksums(cache, past_length, len(rows[0].tokens)) or [{}] * len(rows)
    history = [
        RowHistory(row.tokens, row.active_opening, row.checksums | new_checksums)
        for row, new_checksums in zip(rows, checksums, strict=False)  # a static cache can have spare rows
    ]
    setattr(cache, _HISTORY_ATTRIBUTE, history)


def extend_history(cache: Any, sequences: Tensor, start: int) -> None:
    """Record the tokens from `start` on, which passes have added without reordering the rows of `cache`."""
    if history := get_history(cache):
        token_rows = sequences[:, : int(cache.get_seq_length())].tolist()
        rows = [replace(row, tokens=tokens) for row, tokens in zip(history, token_rows, strict=False)]
        store_history(cache, rows, min(start, len(token_rows[0])))


def clear_history(cache: Any) -> None:
    if get_history(cache) is not None:
        setattr(cache, _HISTORY_ATTRIBUTE, None)


def match_rows(cache: Any, row_count: int, past_length: int) -> list[RowHistory | None]:
    """Return the history of each current row of `cache`, cropped to `past_length`, or None where it is unknown."""
    history, position = get_history(cache) or [], past_length - 1
    if not history or len(history[0].tokens) < past_length:
        return [None] * row_count
    checksums = _compute_checksums(cache, position, past_length)
    if checksums is None or position not in history[0].checksums:
        return [row.crop(past_length) for row in history] if len(history) == row_count else [None] * row_count
    matches: list[RowHistory | None] = []
    for index, checksum in enumerate(checksums[:row_count]):
        # Equal rows can differ in their strength, so the same index takes precedence.
        candidates = (*history[index : index + 1], *history)
        row = next((row for row in candidates if row.checksums.get(position) == checksum[position]), None)
        matches.append(row.crop(past_length) if row else None)
    return matches


def _compute_checksums(cache: Any, start: int, length: int) -> list[dict[int, int]] | None:
    """Hash each row's positions from `start` to `length`, the cache's length. None if it is quantized or offloaded."""
    layer = (getattr(cache, "layers", None) or [None])[-1]
    values = getattr(layer, "values", None)
    if not isinstance(values, Tensor) or values.ndim != 4 or not values.numel():
        return None
    if getattr(cache, "offloading", False) or hasattr(layer, "_quantize"):
        return None
    end = min(length, values.shape[2])  # a sliding window holds fewer positions, and a static cache more
    count = min(length - start, end)
    return [
        {position: hash(tuple(elements)) for position, elements in enumerate(row, length - count)}
        for row in values[:, 0, end - count : end, :_CHECKSUM_ELEMENTS].tolist()
    ]
