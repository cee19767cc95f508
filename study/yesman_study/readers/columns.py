"""Column schemas, and the matching of headings to columns."""

import difflib
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from yesman_engine.errors import InputError
from yesman_study.readers.limits import MAX_TITLE_ROWS

logger = logging.getLogger("yesman")

MIN_TYPO_SIMILARITY = 0.8


@dataclass(frozen=True)
class ColumnSchema:
    """Maps each column name to its accepted synonyms."""

    required: Mapping[str, tuple[str, ...]]
    optional: Mapping[str, tuple[str, ...]]

    @cached_property
    def _names_by_heading(self) -> dict[str, str]:
        columns = {**self.required, **self.optional}
        return {
            _normalize_heading(heading): name for name, synonyms in columns.items() for heading in (name, *synonyms)
        }

    def resolve_headings(self, headings: Iterable[object]) -> list[str | None]:
        """Return the column name for each heading, or None for an unused heading."""
        return [
            self._names_by_heading.get(_normalize_heading(heading)) if isinstance(heading, str) else None
            for heading in headings
        ]

    def find_missing(self, headings: Iterable[object]) -> list[str]:
        names = self.resolve_headings(headings)
        return [name for name in self.required if name not in names]

    def find_indices(self, location: str, headings: Sequence[object]) -> dict[str, int]:
        """Return the index of each column in `headings`."""
        if missing := self.find_missing(headings):
            found = ", ".join(repr(str(heading)[:40]) for heading in headings[:12] if heading) or "nothing"
            raise InputError(
                f"{location} has no column {' or '.join(map(repr, missing))}. "
                f"Needed: {', '.join(self.required)}. Found: {found}."
            )
        indices: dict[str, int] = {}
        for index, name in enumerate(self.resolve_headings(headings)):
            if name in indices:
                raise InputError(
                    f"{location} has two columns for {name!r}: {headings[indices[name]]!r} and "
                    f"{headings[index]!r}. Rename or remove one."
                )
            if name:
                indices[name] = index
        return indices

    def warn_about_mistyped_headings(self, headings: Sequence[object]) -> None:
        """Log each unused heading that resembles an absent optional column, whose data would be lost silently."""
        names = self.resolve_headings(headings)
        absent = {_normalize_heading(name): name for name in self.optional if name not in names}
        for heading, name in zip(headings, names, strict=True):
            if name is None and isinstance(heading, str):
                for match in difflib.get_close_matches(_normalize_heading(heading), absent, 1, MIN_TYPO_SIMILARITY):
                    logger.warning("Ignored the column %r. Rename it to %r to use it.", heading, absent[match])

    def find_header_index(self, rows: Sequence[Sequence[object]]) -> int:
        """Return the index of the first row with the fewest missing columns; rows above it are titles."""
        candidates = range(min(len(rows), MAX_TITLE_ROWS + 1))
        return min(candidates, key=lambda index: len(self.find_missing(rows[index])))


@lru_cache(maxsize=256)
def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())
