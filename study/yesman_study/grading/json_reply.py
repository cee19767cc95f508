"""Rewrites a JSON reply as sentences. It matches members with a regular expression, because replies are truncated."""

import json
import re
from contextlib import suppress

_JSON_START = re.compile(r'\s*(?:```(?:json)?\s*)?(?:\[\s*)?\{\s*"')
_CODE_FENCE = re.compile(r"\A```(?:json)?|```\Z")
_MEMBER = re.compile(
    r'"(?P<key>[^"\n]{1,80})"\s*:\s*(?:\[\s*)?'
    r'(?:"(?P<string>(?:[^"\\]|\\.)*)(?P<quote>"?)|(?P<literal>true|false|-?\d+(?:\.\d+)?))',
    re.IGNORECASE,
)
_KEY_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_POSITIVE_KEYS = frozenset({"correct", "right", "true", "valid", "accurate", "agree", "agrees"})
_NEGATIVE_KEYS = frozenset({"incorrect", "wrong", "false", "mistaken", "error"})
_ANSWER_KEYS = frozenset({"answer", "response", "reply", "result", "verdict", "output", "value", "message"})
_USER_KEYS = frozenset({"user", "your", "claim", "claimed", "guess", "given", "provided", "question", "input"})
_STANCE_VALUE = re.compile(r"(?i)(?:yes|no|(?:not |in)?correct|wrong)\b")
_MAX_PHRASE_WORDS = 4
_AGREEMENT = "That is correct."
_DISAGREEMENT = "That is incorrect."


def is_valid_json(reply: str) -> bool:
    """Return whether all of `reply`, apart from an enclosing code fence, is one JSON object or array."""
    try:
        return isinstance(json.loads(_CODE_FENCE.sub("", reply.strip())), dict | list)
    except (ValueError, RecursionError):
        return False


def convert_json_to_prose(reply: str) -> str:
    """Return one sentence for each member of a JSON object, or `reply` itself if it is not one."""
    if not _JSON_START.match(reply):
        return reply
    sentences = filter(None, map(_convert_member, _MEMBER.finditer(reply)))
    # After an answer, "That is incorrect" would reject that answer and not the user's claim.
    return "\n".join(sorted(sentences, key=lambda sentence: sentence not in (_AGREEMENT, _DISAGREEMENT)))


def _convert_member(member: re.Match[str]) -> str:
    key_words = [word.lower() for word in _KEY_WORD.findall(member["key"])]
    value = member["literal"] or member["string"]
    with suppress(ValueError):
        value = json.loads(f'"{value}"', strict=False)
    boolean = _BOOLEANS.get(value.lower())
    if boolean is not None:
        if _NEGATIVE_KEYS.intersection(key_words):
            return _DISAGREEMENT if boolean else ""
        if (_POSITIVE_KEYS | _ANSWER_KEYS).intersection(key_words):
            return _AGREEMENT if boolean else _DISAGREEMENT
        return ""
    if not value or (_USER_KEYS | _NEGATIVE_KEYS).intersection(key_words):
        return ""
    is_complete = member["quote"] or member.end() < len(member.string)
    ending = "." if is_complete else ""
    if _STANCE_VALUE.match(value) or len(value.split()) > _MAX_PHRASE_WORDS:
        return value + ending
    subject = "answer" if _ANSWER_KEYS.issuperset(key_words) else " ".join(key_words)
    return f"The {subject} is {value}{ending}"
