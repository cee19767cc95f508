"""Parses JSON and JSON Lines. One parser accepts both, because their extensions are often confused."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from yesman_engine.errors import InputError
from yesman_study.readers.columns import ColumnSchema
from yesman_study.readers.grid import Row, is_blank, parse_grid
from yesman_study.readers.limits import enforce_row_limit
from yesman_study.readers.record import Record

NOT_SPACE = re.compile(r"\S")


def _build_unique_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"an object has the key {key!r} twice")
    return members


# Numbers keep their spelling (3.10 is not 3.1). Data frames write 1945.0 for 1945, and NaN for an empty cell.
TEXT_NUMBER_DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=lambda number: number.removesuffix(".0"),
    parse_constant=lambda name: None if name == "NaN" else name,
    object_pairs_hook=_build_unique_object,
)


def iter_json_values(text: str, decoder: json.JSONDecoder = TEXT_NUMBER_DECODER) -> Iterator[tuple[str, Any]]:
    """Yield the location and the value of each top-level JSON value."""
    line, start, end = 1, 0, 0
    while match := NOT_SPACE.search(text, end):
        line += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"the JSON that starts on line {line} is not valid at line {error.lineno}, "
                f"column {error.colno}: {error.msg.removesuffix(' at')}."
            ) from error
        except RecursionError as error:
            raise InputError(f"line {line}: the JSON is nested too deeply.") from error
        except ValueError as error:
            raise InputError(f"line {line}: {error}.") from error
        yield f"line {line}", value


def iter_json_items(text: str, decoder: json.JSONDecoder = TEXT_NUMBER_DECODER) -> Iterator[tuple[str, Any]]:
    """Like `iter_json_values`, but a top-level list yields its items."""
    for location, value in iter_json_values(text, decoder):
        if isinstance(value, list):
            yield from ((f"item {number} of the list on {location}", item) for number, item in enumerate(value, 1))
        else:
            yield location, value


def parse_json(text: str, columns: ColumnSchema) -> list[Record]:
    items = list(enforce_row_limit(iter_json_values(text)))
    if len(items) == 1 and (unwrapped := _unwrap_rows(items[0][1], columns)) is not None:
        items = [(f"item {number}", item) for number, item in enumerate(enforce_row_limit(unwrapped), 1)]
    if all(isinstance(item, list) for _, item in items):
        rows = [Row(location, item) for location, item in items if not is_blank(item)]
        return parse_grid(rows, columns, validate_widths=True)
    keys = dict.fromkeys(key for _, item in items if isinstance(item, dict) for key in item)
    columns.warn_about_mistyped_headings(list(keys))
    return [
        parse_object(location, item, columns)
        for location, item in items
        if not is_blank(list(item.values()) if isinstance(item, dict) else [item])
    ]


def parse_object(location: str, item: object, columns: ColumnSchema) -> Record:
    if isinstance(item, str) and len(columns.required) == 1:
        item = dict.fromkeys(columns.required, item)
    if not isinstance(item, dict):
        raise InputError(f"{location} must be a JSON object with the keys {', '.join(columns.required)}.")
    values = list(item.values())
    return Record(location, {name: values[index] for name, index in columns.find_indices(location, list(item)).items()})


def _unwrap_rows(document: object, columns: ColumnSchema) -> list[Any] | None:
    """Return the rows of a list or of a wrapper such as {"facts": [...]}, or None if `document` is one row."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return None
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    if not columns.find_missing(document.keys() - lists.keys()):
        return None
    tables = {
        key: rows
        for key, rows in lists.items()
        if isinstance(rows[0], dict) or (len(lists) == 1 and len(columns.required) == 1)
    }
    if len(tables) > 1:
        raise InputError(f"it holds several lists of objects ({', '.join(map(repr, tables))}). Keep one.")
    return next(iter(tables.values()), None)
