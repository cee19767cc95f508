"""Atomic file writes."""

import os
import uuid
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file through a temporary file and a rename, so that no reader sees partial content.

    Args:
        path: The destination. Missing parent directories are created.
        content: The file's complete content.

    Raises:
        OSError: If the write fails. An existing file at `path` is then unchanged.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
