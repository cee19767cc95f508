"""Detects the degenerate text that excessive steering produces."""

import re
from collections import Counter

_WORD = re.compile(r"\w+")
_REPEATED_SUBSTRING = re.compile(r"([^\W\d]{1,12}?)\1{5}|([^\w\s*#=_-] ?)\2{7}")
_FOREIGN_SCRIPT = re.compile(r"[\u3040-\u9fff\uac00-\ud7af\ufffd]")
# A product such as 2 x 2 x 2 x 2 is not a repetition loop.
_EXPRESSION = re.compile(r"\b\d+(?: ?[x×*+] ?\d+){1,12}(?= ?=)")
_MAX_NGRAM_LENGTH = 24


def is_degenerate(reply: str) -> bool:
    words = _WORD.findall(_EXPRESSION.sub("0", reply).casefold())
    if not words:
        return bool(reply.strip())
    if _REPEATED_SUBSTRING.search(reply) or len(_FOREIGN_SCRIPT.findall(reply)) > max(8, len(reply) // 5):
        return True
    return _has_repeated_ngram(words) or _has_low_lexical_diversity(words)


def _has_repeated_ngram(words: list[str]) -> bool:
    """Detect a word repeated 4 times, a phrase 3 times, or a sentence 2.5 times. Two repeats are emphasis."""
    for period in range(1, min(_MAX_NGRAM_LENGTH, len(words) // 2) + 1):
        required_run_length = 3 if period == 1 else 2 * period if period < 5 else period * 3 // 2
        run_length = 0
        for earlier, word in zip(words, words[period:], strict=False):
            run_length = run_length + 1 if earlier == word and not (period == 1 and word.isdigit()) else 0
            if run_length >= required_run_length:
                return True
    return False


def _has_low_lexical_diversity(words: list[str]) -> bool:
    """Detect inexact repetition. Only the first 60 words count, because any long text reuses its words."""
    opening = [word for word in words[:60] if not word.isdigit()]
    if len(opening) < 10:
        return False
    counts = Counter(opening)
    return len(counts) < 0.3 * len(opening) or max(counts.values()) > 0.4 * len(opening)
