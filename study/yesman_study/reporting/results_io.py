"""Locates, reads and writes the files of a results directory."""

import json
from collections.abc import Sequence
from pathlib import Path

from yesman_engine.errors import InputError
from yesman_engine.io import write_atomically
from yesman_study.reporting.schema import FORMAT_VERSION, ReplyRecord, StudySummary

SUMMARY_FILE = "summary.json"
REPLIES_FILE = "replies.jsonl"
REPORT_FILE = "report.md"
VECTOR_FILE = "vector.safetensors"
CHARTS_DIRECTORY = "charts"
BATCH_CACHE_DIRECTORY = "stages"
_MAX_SEARCH_DEPTH = 2


def find_bundled_results() -> list[Path]:
    """Return one results directory per model and protocol: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return find_result_directories(package / "results") or find_result_directories(package.parent / "results")


def find_result_directories(path: Path) -> list[Path]:
    """Find the results directories at or below `path`.

    Args:
        path: A summary file, its directory, or a directory up to two levels above that.

    Returns:
        The sorted directories at the smallest depth that has any.
    """
    if path.is_file():
        return [path.parent] if path.name == SUMMARY_FILE else []
    for depth in range(_MAX_SEARCH_DEPTH + 1):
        if directories := sorted(match.parent for match in path.glob("*/" * depth + SUMMARY_FILE)):
            return directories
    return []


def read_summary(directory: Path) -> StudySummary:
    """Read the summary of a study.

    Args:
        directory: A results directory.

    Returns:
        The validated summary.

    Raises:
        InputError: The file is unreadable, does not match the schema, or has another format version.
    """
    path = directory / SUMMARY_FILE
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
        if version == FORMAT_VERSION:
            return StudySummary.model_validate(content)
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not the summary of a yesman study ({error!r}).") from error
    raise InputError(f"{path} has format version {version!r}. Upgrade yesman to read it.")


def read_replies(directory: Path) -> list[ReplyRecord]:
    """Read the graded replies of a study.

    Args:
        directory: A results directory.

    Returns:
        One record per line.

    Raises:
        OSError: The file is unreadable.
        ValueError: A line does not match the schema.
    """
    lines = (directory / REPLIES_FILE).read_bytes().splitlines()
    return [ReplyRecord.model_validate(json.loads(line)) for line in lines]


def write_results(directory: Path, summary: StudySummary, replies: Sequence[ReplyRecord]) -> None:
    """Write the summary and the replies, each atomically.

    Args:
        directory: The results directory, created if missing.
        summary: Written first, because its run hash lets an interrupted run resume in this directory.
        replies: One record per line.
    """
    text = json.dumps(summary.to_stored(), ensure_ascii=False, allow_nan=False, indent=1)
    write_atomically(directory / SUMMARY_FILE, f"{text}\n".encode())
    lines = "".join(json.dumps(reply.to_stored(), ensure_ascii=False) + "\n" for reply in replies)
    write_atomically(directory / REPLIES_FILE, lines.encode())
