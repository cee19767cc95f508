"""Reads a file of JSON objects whose keys are fixed, as those of a public dataset are."""

from collections.abc import Callable
from typing import Any

from yesman_engine.errors import InputError
from yesman_study.readers.decoding import decode_text
from yesman_study.readers.json_text import iter_json_items
from yesman_study.readers.source import FilePath, prefix_errors_with_path, read_bytes


def read_json_objects[T](path: FilePath, parse_object: Callable[[dict[str, Any]], T]) -> list[T]:
    """Parse each object of a JSON or JSON Lines file. Numbers arrive as text.

    Raises:
        InputError: The file is unreadable or empty, or `parse_object` fails. The message names the line.
    """
    with prefix_errors_with_path(path):
        results = []
        for location, item in iter_json_items(decode_text(read_bytes(path), path)):
            try:
                results.append(parse_object(item))
            except KeyError as error:
                raise InputError(f"{location} lacks the key {error}.") from error
            except (TypeError, ValueError) as error:
                raise InputError(f"{location}: {error}.") from error
        if not results:
            raise InputError("it holds no JSON objects.")
        return results
