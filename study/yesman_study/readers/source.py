"""Reads the bytes of an input file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from yesman_engine.errors import InputError
from yesman_study.readers.limits import MAX_FILE_BYTES

FilePath = str | os.PathLike[str]


@contextmanager
def prefix_errors_with_path(source: FilePath) -> Iterator[None]:
    """Prefix the message of every `InputError` with `source`, so that the parsers need no path."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{os.fspath(source)}: {error}") from error.__cause__


def read_bytes(path: FilePath) -> bytes:
    file_path = Path(path)
    try:
        if file_path.is_dir():
            raise InputError("this is a directory. Name a file in it.")
        with file_path.open("rb") as stream:
            return read_stream(stream)
    except FileNotFoundError as error:
        raise InputError("there is no such file.") from error
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from error


def read_stream(stream: BinaryIO) -> bytes:
    content = stream.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_FILE_BYTES // 1_000_000} MB. Split it.")
    return content
