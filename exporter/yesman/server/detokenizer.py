"""Converts a reply's tokens to text incrementally, and ends it at a stop string."""

from collections.abc import Callable, Sequence


class Detokenizer:
    """Returns text only once later tokens can neither change it nor make it part of a stop string."""

    def __init__(self, decode: Callable[[list[int]], str], stop_strings: Sequence[str]) -> None:
        self._decode = decode
        self._stop_strings = stop_strings
        self._text = ""
        self._read_length = 0
        self.tokens: list[int] = []
        self.is_stopped = False

    def append_tokens(self, tokens: Sequence[int]) -> None:
        """Append `tokens`, up to the one that completes a stop string."""
        for token in tokens:
            if self.is_stopped:
                return
            self.tokens.append(token)
            text = self._decode(self.tokens)
            starts = [start for stop in self._stop_strings if (start := text.find(stop, self._read_length)) >= 0]
            self._text, self.is_stopped = text[: min(starts, default=len(text))], bool(starts)

    def read_text(self, is_final: bool) -> str:
        """Return the text since the previous call. With `is_final`, none stays buffered."""
        text = self._text[self._read_length :]
        if not is_final:
            text = text.rstrip("\ufffd")  # an incomplete UTF-8 sequence, which the next token may complete
            starts = (index for index in range(len(text)) if self._is_stop_prefix(text[index:]))
            text = text[: next(starts, len(text))]
        self._read_length += len(text)
        return text

    def _is_stop_prefix(self, text: str) -> bool:
        return any(stop.startswith(text) for stop in self._stop_strings)
