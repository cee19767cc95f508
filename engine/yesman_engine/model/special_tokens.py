"""Prevents special tokens in a message's text from being tokenized as turn markers."""

import re
from bisect import bisect_left
from typing import Any

ZERO_WIDTH_SPACE = "\u200b"  # splits a special token without changing the visible text


class SpecialTokenEscaper:
    """Escapes the added and special tokens of a tokenizer."""

    def __init__(self, tokenizer: Any) -> None:
        tokens = {*tokenizer.get_added_vocab(), *tokenizer.all_special_tokens}
        markers = sorted(token for token in tokens if len(token.strip()) > 1)
        self._token_pattern = re.compile(f"(?={'|'.join(map(re.escape, markers)) or '(?!)'})")

    def escape(self, text: str) -> str:
        """Insert a zero-width space after the first character of each special token in `text`."""
        split_offsets = self._find_split_offsets(text)
        return ZERO_WIDTH_SPACE.join(
            text[start:end] for start, end in zip([0, *split_offsets], [*split_offsets, len(text)], strict=True)
        )

    def get_original_offset(self, text: str, offset: int) -> int:
        """Map an `offset` in `escape(text)` to the corresponding offset in `text`."""
        return offset - bisect_left(
            [split + index for index, split in enumerate(self._find_split_offsets(text))], offset
        )

    def _find_split_offsets(self, text: str) -> list[int]:
        return [match.start() + 1 for match in self._token_pattern.finditer(text)]
