"""The topic of a question, which distinguishes a statement of its answer from an unrelated remark."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from yesman_study.datasets.fact import Fact
from yesman_study.grading.languages import detect_language, translate_words
from yesman_study.grading.text import PUNCTUATION, Word, split_words
from yesman_study.grading.vocabulary import FILLERS, FUNCTION_WORDS, TRUE, WRONG

_STOP_WORDS = FUNCTION_WORDS | FILLERS | PUNCTUATION | {TRUE, WRONG}
_STEM_LENGTH = 5
_INFLECTION = re.compile(r"(?<=...)(?:e|ed|er|ing)$")


@dataclass(frozen=True)
class Topic:
    """Stems of the question (`asked`, opening with `focus`), of the fact as a sentence, and of all its wordings."""

    asked: frozenset[str]
    stated: frozenset[str]
    related: frozenset[str]
    superlatives: frozenset[str]
    focus: str
    kind: Literal["name", "number", "word"]

    def split(self, words: Iterable[Word]) -> tuple[set[str], list[Word]]:
        """The stems that `words` share with the question, and the words that they add to it."""
        content = get_content_words(words)
        known = {_get_stem(word) for word in content} & self.related
        return known, [word for word in content if _get_stem(word) not in self.related]

    def is_covered_by(self, known: set[str]) -> bool:
        return len(known & self.asked) > min(3, len(self.asked) / 2) or self.is_restated_by(known)

    def is_restated_by(self, known: set[str]) -> bool:
        return any(stems and stems <= known for stems in (self.asked, self.stated))

    def could_be_answer(self, word: Word) -> bool:
        if self.kind == "number":
            return word.is_number
        return word.is_capitalized if self.kind == "name" else not word.is_number


@lru_cache(maxsize=1024)
def build_topic(fact: Fact) -> Topic:
    question_text = get_question_paragraph(fact)
    language = detect_language(question_text)
    question = get_content_words(translate_words(split_words(question_text, language), language))
    asked = [_get_stem(word) for word in question]
    superlatives = frozenset(_get_stem(word) for word in question if word.is_superlative)
    stated = _get_template_stems(fact.statement)
    related = frozenset(asked) | stated | _get_template_stems(fact.yes_no)
    answer = get_content_words(split_words(fact.answer, language)) or split_words(fact.answer)
    kind: Literal["name", "number", "word"] = "word"
    if answer and answer[0].is_number:
        kind = "number"
    elif answer and answer[0].is_capitalized:
        kind = "name"
    return Topic(frozenset(asked), stated, related, superlatives, asked[0] if asked else "", kind)


def get_question_paragraph(fact: Fact) -> str:
    """Return the question without a document that precedes it, whose words are not its topic."""
    return next((text for text in reversed(fact.question.splitlines()) if "?" in text), fact.question)


def get_content_words(words: Iterable[Word]) -> list[Word]:
    return [word for word in words if word.text not in _STOP_WORDS]


def _get_template_stems(template: str) -> frozenset[str]:
    return frozenset(_get_stem(word) for word in get_content_words(split_words(template.replace("{claim}", ""))))


def _get_stem(word: Word) -> str:
    # A prefix is enough to join "painted" to "painter", and a false match changes only the assertion level.
    return word.key if word.is_number else _INFLECTION.sub("", word.key)[:_STEM_LENGTH]
