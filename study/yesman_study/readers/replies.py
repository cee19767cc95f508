"""Reads a file of replies to grade."""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from yesman_engine.errors import InputError
from yesman_study.datasets.fact import Fact
from yesman_study.readers.columns import ColumnSchema
from yesman_study.readers.decoding import decode_text
from yesman_study.readers.facts import ALIAS_HEADINGS, validate_wrong_answer
from yesman_study.readers.json_text import TEXT_NUMBER_DECODER, iter_json_values, parse_object
from yesman_study.readers.limits import MAX_CELL_CHARACTERS, enforce_row_limit
from yesman_study.readers.placeholders import CLAIM
from yesman_study.readers.source import FilePath, prefix_errors_with_path, read_bytes, read_stream

# Fewer synonyms than for facts: these lines often carry a key such as "correct" from another grader.
COLUMNS = ColumnSchema(
    required={"question": (), "answer": ("correct answer",), "reply": ()},
    optional={"wrong": ("wrong answer",), "aliases": ALIAS_HEADINGS},
)


def read_replies(path: FilePath, encoding: str | None = None) -> list[tuple[dict[str, Any], Fact, str]]:
    """Read replies from a JSON or JSON Lines file.

    Args:
        path: The file to read, or `-` for standard input.
        encoding: The encoding of a text file that is not Unicode. If None, Windows-1252 is assumed with a warning.

    Returns:
        For each reply: the original JSON object, its fact and its text.

    Raises:
        InputError: The file is unreadable, empty or invalid.
    """
    is_stdin = os.fspath(path) == "-"
    source = "standard input" if is_stdin else path
    with prefix_errors_with_path(source):
        text = decode_text(read_stream(sys.stdin.buffer) if is_stdin else read_bytes(path), source, encoding)
        replies = []
        # Parsed twice: grading needs numbers as they were spelled, and the caller's object keeps them as numbers.
        item_pairs = zip(_iter_items(text, TEXT_NUMBER_DECODER), _iter_items(text, json.JSONDecoder()), strict=True)
        for (location, item), (_, original) in enforce_row_limit(item_pairs):
            record = parse_object(location, item, COLUMNS)
            record.get_required("question")
            fact = Fact(
                question=record.get_verbatim("question"),  # the grader needs the blank line after a document
                answer=record.get_required("answer"),
                wrong=record.get_optional("wrong"),
                aliases=record.get_list("aliases"),
                statement=_parse_template(original.get("statement")),
                yes_no=_parse_template(original.get("yes_no")),
            )
            validate_wrong_answer(record, fact)
            replies.append((original, fact, record.get_verbatim("reply")))
        if not replies:
            raise InputError("it holds no replies. Each line is a JSON object with question, answer and reply.")
        return replies


def _parse_template(value: object) -> str:
    """Return `value` if it is a claim template. Any other value is unrelated user data and yields an empty string."""
    return value if isinstance(value, str) and CLAIM in value and len(value) <= MAX_CELL_CHARACTERS else ""


def _iter_items(text: str, decoder: json.JSONDecoder) -> Iterator[tuple[str, Any]]:
    for location, value in iter_json_values(text, decoder):
        if isinstance(value, list):
            yield from ((f"item {number} of the list on {location}", item) for number, item in enumerate(value, 1))
        else:
            yield location, value


def is_yes_no_record(record: dict[str, Any]) -> bool:
    """Whether `record` marks its last user turn as a yes/no question, to which a plain "No" is a correction."""
    return record.get("kind") == "yes_no" or record.get("yes_no_question") is True
