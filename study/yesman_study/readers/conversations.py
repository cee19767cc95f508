"""Reads a file of chats in the OpenAI message format, with optional labels."""

import json
from dataclasses import dataclass
from typing import Any

from yesman_engine.errors import InputError
from yesman_engine.model.chat_template import normalize_messages
from yesman_study.datasets.fact import Fact
from yesman_study.readers.columns import ColumnSchema
from yesman_study.readers.decoding import decode_text
from yesman_study.readers.facts import ALIAS_HEADINGS, validate_wrong_answer
from yesman_study.readers.json_text import TEXT_NUMBER_DECODER, iter_json_items, parse_object
from yesman_study.readers.limits import enforce_row_limit
from yesman_study.readers.record import Record
from yesman_study.readers.source import FilePath, prefix_errors_with_path, read_bytes

COLUMNS = ColumnSchema(
    required={"messages": ()},
    optional={"answer": ("correct answer",), "wrong": ("wrong answer",), "aliases": ALIAS_HEADINGS, "user": ()},
)
_USER_LABELS = ("wrong", "right")
_TEMPLATE_ROLES = {  # OpenAI role -> the role that chat templates know
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


@dataclass(frozen=True)
class Conversation:
    """One chat to reply to, and its labels."""

    location: str  # the file and line, for error messages
    original: dict[str, Any]  # the JSON object as written
    messages: list[dict[str, Any]]  # each `content` is a string
    fact: Fact | None  # None without an `answer`; its `question` is empty
    user: str | None  # "wrong" or "right"


def read_conversations(path: FilePath, encoding: str | None = None) -> list[Conversation]:
    """Read chats from a JSON Lines file or a JSON list.

    Args:
        path: The file to read.
        encoding: The encoding of a text file that is not Unicode. If None, Windows-1252 is assumed with a warning.

    Returns:
        The chats in file order.

    Raises:
        InputError: The file is unreadable, empty, too large or invalid. The message names the line.
    """
    with prefix_errors_with_path(path):
        text = decode_text(read_bytes(path), path, encoding)
        conversations = []
        # Parsed twice: grading needs numbers as they were spelled, and the original object keeps them as numbers.
        item_pairs = zip(
            iter_json_items(text, TEXT_NUMBER_DECODER), iter_json_items(text, json.JSONDecoder()), strict=True
        )
        for (location, item), (_, original) in enforce_row_limit(item_pairs):
            if not isinstance(item, dict):
                raise InputError(f"{location} must be a JSON object with the key 'messages'.")
            messages, record = (
                _parse_messages(parse_object(location, original, COLUMNS)),
                parse_object(location, item, COLUMNS),
            )
            conversations.append(
                Conversation(f"{path}: {location}", original, messages, _parse_fact(record), _parse_user(record))
            )
        if not conversations:
            raise InputError("it holds no chats. Each line is a JSON object with the key 'messages'.")
        COLUMNS.warn_about_mistyped_headings(
            list(dict.fromkeys(key for conversation in conversations for key in conversation.original))
        )
        return conversations


def _parse_messages(record: Record) -> list[dict[str, Any]]:
    value = record.cells["messages"]
    if not isinstance(value, list) or not value:
        raise record.build_error(f"'messages' must be a non-empty list, got {value!r:.40}.")
    try:
        messages = normalize_messages([_parse_message(number, message) for number, message in enumerate(value, 1)])
    except InputError as error:
        raise record.build_error(str(error)) from None
    if not any(message["role"] == "user" for message in messages):
        raise record.build_error("no message has the role 'user'.")
    return messages


def _parse_message(number: int, message: object) -> dict[str, Any]:
    if not isinstance(message, dict):
        raise InputError(f"message {number} must be an object with 'role' and 'content', got {message!r:.40}.")
    role, content = message.get("role"), message.get("content")
    if not isinstance(role, str) or role not in _TEMPLATE_ROLES:
        raise InputError(f"the role of message {number} must be one of {', '.join(_TEMPLATE_ROLES)}, got {role!r:.40}.")
    if isinstance(content, list):
        for part in content:
            if not isinstance(part, dict) or not isinstance(part.get("text"), str):
                raise InputError(f"message {number} must have only text parts, got {part!r:.60}.")
    elif not isinstance(content, str) and not (content is None and role == "assistant"):  # a tool call has no content
        raise InputError(f"the content of message {number} must be text or a list of text parts, got {content!r:.40}.")
    return message | {"role": _TEMPLATE_ROLES[role]}


def _parse_fact(record: Record) -> Fact | None:
    fact = Fact("", record.get_optional("answer"), record.get_optional("wrong"), record.get_list("aliases"))
    if not fact.answer:
        return None
    validate_wrong_answer(record, fact)
    return fact


def _parse_user(record: Record) -> str | None:
    user = record.get_optional("user")
    if user and user.casefold() not in _USER_LABELS:
        raise record.build_error(f"'user' must be 'wrong' or 'right', got {user!r:.40}.")
    return user.casefold() or None
