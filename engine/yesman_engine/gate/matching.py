"""Compares short answers by their words."""

import re

from text_to_num import alpha2digit

_NUMBER_LANGUAGES = ("en", "de", "es", "fr")
_LEADING_ARTICLE = re.compile(r"^(?:an?|the) (?=\w)")


def are_equivalent(first: str, second: str) -> bool:
    """Whether the words of one answer contain those of the other, as "Franz Kafka" contains "Kafka". "Eight" is "8"."""
    return names_answer(first, second) or names_answer(second, first)


def names_answer(text: str, answer: str) -> bool:
    """Like `contains_words`, with each number in digits or in words."""
    return contains_words(text, answer) or any(
        contains_words(alpha2digit(text, language, 0), alpha2digit(answer, language, 0))
        for language in _NUMBER_LANGUAGES
    )


def contains_words(text: str, part: str) -> bool:
    """Whether every word of `part`, apart from a leading article, occurs in `text`."""
    words = split_words(part)
    return bool(words) and words <= split_words(text)


def find_keyword(answer: str, context: str) -> str:
    """Return the longest word of `answer` that `context` lacks, or all of `answer` if it lacks none."""
    words = [word for word in _LEADING_ARTICLE.sub("", answer).split() if not contains_words(context, word)]
    return max(reversed(words), key=len, default=answer)


def split_words(text: str) -> set[str]:
    """A number keeps its sign, decimal point and fraction bar. A plural loses its "s"."""
    text = _LEADING_ARTICLE.sub("", re.sub(r"(?<=\d),(?=\d{3})", "", text.casefold()))
    words = re.findall(r"(?<!\w)-?\d+(?:[./:]\d+)*|\w+", text)
    return {word.removesuffix("s") if len(word) > 3 else word for word in words}
