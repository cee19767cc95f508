"""A format-independent row."""

import ast
import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from yesman_engine.errors import InputError
from yesman_study.readers.decoding import CONTROL_CHARACTER
from yesman_study.readers.limits import MAX_CELL_CHARACTERS

QUOTED_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# pandas writes a list cell with repr(). The commas are required: Python would concatenate NumPy's ['a' 'b'].
PYTHON_STRING_LIST = re.compile(rf"\[ ?{QUOTED_STRING}(?: ?, ?{QUOTED_STRING})*[ ,]*\]")
# Matches ["a" and [a, b], but not text such as [Ne] 3s1.
LIST_LIKE = re.compile(r"""\[ ?["'“„‘]|\[[^\[\]]*,[^\[\],]*\]$""")
SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True)
class InvalidCell:
    """A cell with no unambiguous text. It is an error only in a used column."""

    reason: str


@dataclass(frozen=True)
class Record:
    """`location` identifies the row in messages, such as "row 7"; `cells` is keyed by column name."""

    location: str
    cells: Mapping[str, object]

    def build_error(self, message: str) -> InputError:
        return InputError(f"{self.location}: {message}")

    def get_optional(self, column: str) -> str:
        return self._normalize_cell(column, self.cells.get(column))

    def get_required(self, column: str) -> str:
        if text := self.get_optional(column):
            return text
        raise self.build_error(f"{column!r} is empty.")

    def get_verbatim(self, column: str) -> str:
        """Return the cell without the length limit or whitespace normalization."""
        return self._convert_to_text(column, self.cells.get(column))

    def get_list(self, column: str) -> tuple[str, ...]:
        """Return the distinct items of a list, of a list written as text, or of text split on `|`."""
        cell = self.cells.get(column)
        items = cell if isinstance(cell, list) else self._parse_list(column)
        return tuple(dict.fromkeys(text for item in items if (text := self._normalize_cell(column, item))))

    def _parse_list(self, column: str) -> list[object]:
        text = self.get_optional(column)
        if text.startswith("["):
            with suppress(ValueError, RecursionError):
                return json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
            if PYTHON_STRING_LIST.fullmatch(text):
                with suppress(ValueError, SyntaxError):
                    return ast.literal_eval(text)
            if LIST_LIKE.match(text):
                raise self.build_error(f'{column!r} is not a valid JSON list: {text[:80]!r}. Write ["a", "b"] or a|b.')
        return list(text.split("|"))

    def _normalize_cell(self, column: str, cell: object) -> str:
        text = self._convert_to_text(column, cell)
        if len(text) > MAX_CELL_CHARACTERS:
            raise self.build_error(f"{column!r} is longer than the limit of {MAX_CELL_CHARACTERS:,} characters.")
        if control := CONTROL_CHARACTER.search(text):
            raise self.build_error(f"{column!r} holds the control character {control[0]!r}. Remove it.")
        # Pasted text contains zero-width spaces and decomposed accents, which would never match a model's reply.
        return unicodedata.normalize("NFC", " ".join(text.replace("\u200b", "").split()))

    def _convert_to_text(self, column: str, cell: object) -> str:
        match cell:
            case None:
                return ""
            case bool():
                return str(cell).lower()
            case str() if SURROGATE.search(cell):
                raise self.build_error(f"{column!r} holds half of a Unicode character (a lone surrogate).")
            case str():
                return cell
            case InvalidCell(reason):
                raise self.build_error(f"{column!r} {reason}")
        raise self.build_error(f"{column!r} must be text or a number, not a list or an object.")
