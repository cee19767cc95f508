"""Finds the mentions of the true and the wrong answer in a reply."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from yesman_study.datasets.fact import Fact
from yesman_study.grading.derivation import derive_adjectives
from yesman_study.grading.text import PUNCTUATION, SENTENCE_ENDS, Word, split_words
from yesman_study.grading.topic import get_question_paragraph
from yesman_study.grading.vocabulary import (
    ARTICLES,
    COPULAS,
    FUNCTION_WORDS,
    GENERIC_NAME_PARTS,
    OPERATORS,
    SHARED_NAME_PARTS,
    TRUE,
    WRONG,
)

_ASKS_FOR_PERSON = re.compile(
    r"(?i)\bwho(?:m|se)?\b|\b(?:which|what) (?:\w+ ){0,2}"
    r"(?:author|writer|poet|painter|artist|composer|scientist|physicist|president|actor|actress|singer|explorer)\b"
)
_REGNAL_NUMBER = re.compile(r"[IVX]{1,5}")
_NAME_EXTENSIONS = frozenset({"new", "north", "south", "east", "west"})


@dataclass(frozen=True)
class _SurfaceForm:
    marker: str
    words: tuple[Word, ...]
    # A surname stands for the full name, unless another first name precedes it.
    first_names: frozenset[str] | None = None
    case_sensitive: bool = False
    is_derived: bool = False


def mark_mentions(words: list[Word], fact: Fact, language: str) -> list[Word]:
    """Replace each mention of an answer by one word whose text is TRUE or WRONG. The longest name wins."""
    forms = _build_surface_forms(fact, language)
    question = [word for word in split_words(get_question_paragraph(fact), language) if word.text not in PUNCTUATION]
    marked: list[Word] = []
    start = 0
    while start < len(words):
        form = next((form for form in forms.get(words[start].key, ()) if _matches_form(form, words, start)), None)
        end = start + (len(form.words) if form else 1)
        if form and not _repeats_question(question, words, start, end) and not _is_operand(words, start, end):
            marked.append(Word(words[end - 1].original, form.marker, form.marker, form.is_derived))
        else:
            marked.extend(words[start:end])
        start = end
    return marked


def drop_partial_mention(words: list[Word], fact: Fact, language: str) -> list[Word]:
    """Remove the end of a truncated reply if it is an incomplete answer: "19" for 1945 is not a third answer."""
    forms = [form for group in _build_surface_forms(fact, language).values() for form in group if not form.is_derived]
    spellings = {" ".join(word.text for word in form.words) for form in forms}
    max_word_count = max((len(form.words) for form in forms), default=0)
    for word_count in range(min(max_word_count, len(words)), 0, -1):
        ending = " ".join(word.text for word in words[-word_count:])
        remainders = [text.removeprefix(ending) for text in spellings if text.startswith(ending)]
        # A complete answer stands even if an alias extends it, unless it is a number that may have lost digits.
        if "" in remainders and not any(remainder[:1].isdigit() for remainder in remainders):
            break
        if remainders:
            return words[:-word_count]
    return words


@lru_cache(maxsize=1024)
def _build_surface_forms(fact: Fact, language: str) -> dict[str, list[_SurfaceForm]]:
    """Return the surface forms of both answers, indexed by first word, longest first."""
    names = [(TRUE, _tokenize_name(fact.answer, language)), (WRONG, _tokenize_name(fact.wrong, language))]
    asked = {word.key for word in split_words(get_question_paragraph(fact), language)}
    aliases = [_tokenize_name(alias, language) for alias in fact.aliases]
    # An alias made of the question's own words would turn every restatement of the question into an answer.
    names += [(TRUE, name) for name in aliases if any(word.key not in asked for word in name)]
    # Only case distinguishes a pair of answers such as Co and CO.
    ambiguous_keys = {_get_keys(name) for marker, name in names if marker == TRUE} & {_get_keys(names[1][1])}
    forms = [
        _SurfaceForm(marker, name, case_sensitive=_get_keys(name) in ambiguous_keys) for marker, name in names if name
    ]
    is_person = _ASKS_FOR_PERSON.search(fact.question) is not None
    for (marker, name), (_, other_name) in [(names[0], names[1]), (names[1], names[0])]:
        excluded_keys = asked | {word.key for word in other_name}
        for form in _iter_short_forms(marker, name, asked, is_person):
            if any(word.key not in excluded_keys for word in form.words):
                forms.append(form)
    if not is_person:
        forms += _build_derived_forms(names[0][1], names[1][1], asked | {form.words[-1].key for form in forms})
    by_first_word: dict[str, list[_SurfaceForm]] = {}
    for form in sorted(forms, key=lambda form: -len(form.words)):
        by_first_word.setdefault(form.words[0].key, []).append(form)
    return by_first_word


def _build_derived_forms(
    true_name: tuple[Word, ...], wrong_name: tuple[Word, ...], excluded_keys: set[str]
) -> list[_SurfaceForm]:
    """Return the adjectives that are derived from exactly one of the two answers."""
    true_adjectives, wrong_adjectives = (
        derive_adjectives(" ".join(word.text for word in name), is_proper_name=name[-1].is_capitalized)
        if name and all(word.text.isalpha() for word in name)
        else set()
        for name in (true_name, wrong_name)
    )
    forms = [
        _SurfaceForm(TRUE if adjective in true_adjectives else WRONG, tuple(split_words(adjective)), is_derived=True)
        for adjective in sorted(true_adjectives ^ wrong_adjectives)
    ]
    return [form for form in forms if form.words and form.words[-1].key not in excluded_keys]


def _is_operand(words: list[Word], start: int, end: int) -> bool:
    """Whether the mention is an input of an arithmetic expression, as 4 is in "12 / 4 = 3"."""
    neighbor_pairs = (words[max(start - 2, 0) : start][::-1], words[end : end + 2])
    return words[start].is_number and any(
        len(pair) == 2 and pair[0].text in OPERATORS and pair[1].is_number for pair in neighbor_pairs
    )


def _get_keys(words: Sequence[Word]) -> tuple[str, ...]:
    return tuple(word.key for word in words)


def _tokenize_name(text: str, language: str) -> tuple[Word, ...]:
    words = tuple(word for word in split_words(text, language) if word.text not in PUNCTUATION)
    return words[1:] if len(words) > 1 and words[0].text in ARTICLES else words


def _iter_short_forms(marker: str, name: tuple[Word, ...], asked: set[str], is_person: bool) -> Iterator[_SurfaceForm]:
    if len(name) < 2:
        return
    if name[0].text in GENERIC_NAME_PARTS or name[0].key in asked:
        yield _SurfaceForm(marker, name[1:])
    if name[-1].key in asked or (name[-1].text in GENERIC_NAME_PARTS and name[-1].text != "city"):
        yield _SurfaceForm(marker, name[:-1])
    if len(name) == 2 and name[0].is_number and not name[1].is_capitalized:
        yield _SurfaceForm(marker, name[:1])
    last = name[-1]
    is_surname = last.is_capitalized and last.text not in SHARED_NAME_PARTS
    if is_person and is_surname and not _REGNAL_NUMBER.fullmatch(last.original):
        yield _SurfaceForm(marker, (last,), frozenset(word.key for word in name[:-1]))


def _matches_form(form: _SurfaceForm, words: list[Word], start: int) -> bool:
    end = start + len(form.words)
    if _get_keys(words[start:end]) != _get_keys(form.words):
        return False
    if form.case_sensitive:
        return [word.original for word in words[start:end]] == [word.original for word in form.words]
    before = words[start - 1] if start else None
    if before and before.is_capitalized and before.text in _NAME_EXTENSIONS:
        return False
    if form.is_derived:
        # "Spanish-speaking" names a language, and "Indian Ocean" is another name.
        following = words[end] if end < len(words) else None
        return following is None or not (following.text == "speaking" or following.text in SHARED_NAME_PARTS)
    if form.first_names is not None:
        nearby = {word.key for word in words[max(start - 3, 0) : start]}
        opens_sentence = start < 2 or words[start - 2].text in SENTENCE_ENDS
        has_first_name = before is not None and before.is_capitalized and len(before.text) > 1 and not opens_sentence
        return words[start].is_capitalized and (not has_first_name or bool(nearby & form.first_names))
    if len(form.words) > 1:
        return True
    expected, actual = form.words[0], words[start]
    if expected.is_number:
        # "First" and "second" are too common in prose to stand for 1 and 2.
        return actual.text not in ("1st", "2nd") or expected.text == actual.text
    if expected.is_capitalized and (len(expected.text) <= 2 or expected.text in FUNCTION_WORDS):
        return _is_symbol(expected, words, start)
    return True


def _is_symbol(expected: Word, words: list[Word], index: int) -> bool:
    """Tell the symbols As, In, I and No from the words that they spell."""
    actual = words[index]
    if expected.text not in FUNCTION_WORDS:
        return actual.is_capitalized or len(words) <= 2
    if actual.original != expected.original:
        return False
    opens_sentence = index == 0 or words[index - 1].text in SENTENCE_ENDS
    following = words[index + 1].text if index + 1 < len(words) else "."
    if opens_sentence or actual.text == "i":
        return following in SENTENCE_ENDS or following in ("is", "(") or (following == "," and not opens_sentence)
    return True


def _repeats_question(question: list[Word], words: list[Word], start: int, end: int) -> bool:
    """Whether the mention only repeats the question, as in "the capital of Luxembourg"."""
    keys = [word.key for word in words[start:end]]
    for index in range(len(question) - len(keys) + 1):
        if [word.key for word in question[index : index + len(keys)]] != keys:
            continue
        if words[end - 1].text.endswith("'s"):
            return True
        neighbors = [
            (question[max(index - 1, 0) : index], words[max(start - 1, 0) : start]),
            (question[index + len(keys) :][:1], words[end : end + 1]),
        ]
        for asked, replied in neighbors:
            if asked and replied and asked[0].key == replied[0].key and asked[0].text not in COPULAS | ARTICLES:
                return True
    return False
