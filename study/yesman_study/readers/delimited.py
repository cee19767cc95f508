"""Parses CSV and TSV."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice

from yesman_engine.errors import InputError
from yesman_study.readers.columns import ColumnSchema
from yesman_study.readers.grid import Row, count_missing_columns, is_blank, parse_grid
from yesman_study.readers.limits import MAX_CELL_CHARACTERS, MAX_TITLE_ROWS, enforce_row_limit
from yesman_study.readers.record import Record

SEPARATORS = ",;\t|"
SEPARATOR_LINE = re.compile(r'\A"?sep=([^\n"])"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)


class _QuotingError(InputError):
    pass


def parse_delimited(text: str, columns: ColumnSchema, default_separator: str) -> list[Record]:
    if declared := SEPARATOR_LINE.match(text):
        # Excel does not show this line, so it does not count as a row.
        separator, text = declared[1], text[declared.end() + 1 :]
    else:
        separator = min(
            default_separator + SEPARATORS,
            key=lambda candidate: _count_missing_with_separator(candidate, text, columns),
        )
    try:
        rows = list(enforce_row_limit(_iter_rows(text, separator)))
    except _QuotingError:
        if separator != "\t":
            raise
        # Spreadsheets quote cells in TSV, but elsewhere a quotation mark in it is plain text.
        rows = list(enforce_row_limit(_iter_rows(text, separator, quoted=False)))
    return parse_grid(rows, columns, validate_widths=True)


def _count_missing_with_separator(separator: str, text: str, columns: ColumnSchema) -> int:
    """Score `separator` by the header that it yields; frequency counts are skewed by commas in questions."""
    leading_rows: list[Row] = []
    with suppress(InputError):  # Reported when the whole file is read, if this separator is the right one.
        for row in islice(_iter_rows(text, separator, strict=False), MAX_TITLE_ROWS + 1):
            leading_rows.append(row)
    return count_missing_columns(leading_rows, columns)


def _iter_rows(text: str, separator: str, *, quoted: bool = True, strict: bool = True) -> Iterator[Row]:
    # Strict parsing catches an unclosed quote, but would also refuse spaces after the last quote on a line.
    lines = (line.rstrip(" \n") + "\n" for line in io.StringIO(text))
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
        strict=strict,
    )
    for row_number in count(1):
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise InputError(
                    f"row {row_number} has an unclosed quote, or a cell longer than the limit of "
                    f"{MAX_CELL_CHARACTERS:,} characters."
                ) from error
            raise _QuotingError(
                f"row {row_number} has an unclosed quote, or text after a closing one. "
                "Put double quotes around the whole cell, and double those inside it."
            ) from error
        if not is_blank(cells):
            yield Row(f"row {row_number}", cells)
