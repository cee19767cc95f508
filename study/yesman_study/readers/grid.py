"""Converts a header and its rows to records."""

from collections.abc import Sequence
from typing import NamedTuple

from yesman_engine.errors import InputError
from yesman_study.readers.columns import ColumnSchema
from yesman_study.readers.record import Record


class Row(NamedTuple):
    location: str
    cells: Sequence[object]


def is_blank(cells: Sequence[object]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)


def count_missing_columns(rows: Sequence[Row], columns: ColumnSchema) -> int:
    """Return the number of required columns that the best header candidate lacks."""
    return len(columns.find_missing(rows[_find_header_index(rows, columns)].cells if rows else ()))


def parse_grid(rows: Sequence[Row], columns: ColumnSchema, *, validate_widths: bool) -> list[Record]:
    """Parse non-blank `rows`. Worksheets need no `validate_widths`, because their cells cannot shift."""
    if not rows:
        return []
    index = _find_header_index(rows, columns)
    header = rows[index]
    indices = columns.find_indices(f"the header ({header.location})", header.cells)
    columns.warn_about_mistyped_headings(header.cells)
    # Concatenated tables repeat their header.
    body = [row for row in rows[index + 1 :] if row.cells != header.cells]
    if validate_widths:
        _validate_widths(header, body)
    return [
        Record(location, {name: cells[index] for name, index in indices.items() if index < len(cells)})
        for location, cells in body
    ]


def _find_header_index(rows: Sequence[Row], columns: ColumnSchema) -> int:
    return columns.find_header_index([row.cells for row in rows])


def _validate_widths(header: Row, body: Sequence[Row]) -> None:
    """A stray or missing separator moves cells into the wrong columns, even when the cell left over is empty."""
    width = len(header.cells)
    named_width = max(index for index, cell in enumerate(header.cells, 1) if not is_blank([cell]))
    # Some programs end every row but the header with a separator.
    max_width = max(width, min((len(row.cells) for row in body), default=0))
    for location, cells in body:
        if len(cells) < named_width:
            raise InputError(f"{location} has only {len(cells)} of the header's {named_width} cells.")
        if len(cells) > max_width or not is_blank(cells[width:]):
            raise InputError(
                f"{location} has {len(cells)} cells, but the header has {width}. "
                "Put double quotes around a cell that holds the separator."
            )
