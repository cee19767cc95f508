"""Parses xlsx workbooks."""

import io
import logging
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Any

from yesman_engine.errors import InputError
from yesman_study.readers.cell_format import format_cell
from yesman_study.readers.columns import ColumnSchema
from yesman_study.readers.grid import Row, count_missing_columns, is_blank, parse_grid
from yesman_study.readers.limits import MAX_UNPACKED_BYTES, enforce_row_limit
from yesman_study.readers.record import Record
from yesman_study.readers.source import FilePath

logger = logging.getLogger("yesman")

LAST_EXCEL_ROW = 1_048_576


def parse_workbook(content: bytes, source: FilePath, columns: ColumnSchema) -> list[Record]:
    """Return the records of every visible sheet that has the required columns.

    A sheet with most of them is a table with a mistyped heading, and is an error. Any other sheet is skipped with a
    warning.
    """
    sheets = _read_sheets(content)
    missing_counts = {title: count_missing_columns(rows, columns) for title, rows in sheets.items()}
    titles = [title for title, count in missing_counts.items() if count < len(columns.required) / 2]
    # When no sheet qualifies, the closest one gives the most useful error.
    titles = titles or sorted(sheets, key=missing_counts.__getitem__)[:1]
    records = [record for title in titles for record in parse_grid(sheets[title], columns, validate_widths=False)]
    for title in sheets:
        if title not in titles:
            logger.warning(
                "%s: skipped sheet %r, which has no header with %s.", source, title, ", ".join(columns.required)
            )
    return records


def _read_sheets(content: bytes) -> dict[str, list[Row]]:
    import openpyxl  # Slow to import, and most files are text.

    try:
        _validate_unpacked_size(content)
        with warnings.catch_warnings():
            # It warns of features that would be lost on saving, and nothing is saved here.
            warnings.filterwarnings("ignore", module="openpyxl")
            with closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as workbook:
                rows = enforce_row_limit(_iter_visible_rows(workbook))
                return {title: [row for _, row in group] for title, group in groupby(rows, key=itemgetter(0))}
    except InputError:
        raise
    except Exception as error:  # openpyxl has no error type of its own for damage: each part fails in its own way.
        raise InputError(f"it is damaged, or not an xlsx workbook ({error}). Save it as xlsx or CSV.") from error


def _validate_unpacked_size(content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES // 1_000_000} MB. Split it.")


def _iter_visible_rows(workbook: Any) -> Iterator[tuple[str, Row]]:
    for sheet in workbook.worksheets:
        if sheet.sheet_state != "visible":
            continue
        sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the table short.
        for row_number, stored_cells in enumerate(sheet.iter_rows(max_row=LAST_EXCEL_ROW), 1):
            cells = [format_cell(cell) for cell in stored_cells]
            if not is_blank(cells):
                yield sheet.title, Row(f"row {row_number} of sheet {sheet.title!r}", cells)
