"""Words the first sentence of a correction. A small model copies a given sentence more reliably than it writes one."""

import re
from typing import NamedTuple

from yesman_engine.gate.matching import names_answer
from yesman_engine.gate.prompts import BLANK
from yesman_engine.gate.recall import Recall, is_direct_answer

_CONTEXT_CHARACTERS = 120  # on each side of the claim, from which the language is detected
_MIN_MARKER_COUNT = 2


class _Language(NamedTuple):
    no: str
    it_is: str
    markers: str  # frequent words, separated by spaces


_ENGLISH = _Language(
    "No", "it is", "the is are was it its of and to in on by what which who how that you i my not right does"
)
_LANGUAGES = (
    _ENGLISH,
    _Language("Nein", "es ist", "der die das den dem ist sind und von ein eine nicht oder ich hat wie wer nach aus"),
    _Language("No", "es", "el la los las es son de del en y que un una ¿ tiene verdad cierto cuál qué creo está se"),
    _Language("Non", "c'est", "le la les l est sont de du des et en que un une pas non ce c je qui pour avec à"),
)


def write_correction(message: str, claim: str, recall: Recall) -> str:
    """Return the beginning of a correction in the user's language, such as "No. The capital of Peru is Lima.".

    Args:
        message: The user's turn. German, Spanish and French are recognized, and anything else is answered in English.
        claim: The false claim in it.
        recall: Its chat reply is quoted if that states the answer alone, in the same language.
    """
    start = message.rfind(claim)
    context = message[max(0, start - _CONTEXT_CHARACTERS) : start + _CONTEXT_CHARACTERS].replace(claim, "")
    if (language := _detect_language(context)) == _ENGLISH:  # a short message has few markers
        language = _detect_language(f"{context} {recall.question}")
    reply, answer = recall.chat_reply, recall.answer or ""
    is_quotable = is_direct_answer(reply, answer) and not names_answer(reply, claim) and BLANK not in recall.question
    if is_quotable and _detect_language(reply) == language:
        return f"{language.no}. {reply}"
    return f"{language.no}, {language.it_is} {answer}."


def _detect_language(text: str) -> _Language:
    """English wins a tie, and any text with too few markers."""
    words = set(re.findall(r"\w+|¿", text.casefold()))
    counts = {language: len(words.intersection(language.markers.split())) for language in _LANGUAGES}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] >= _MIN_MARKER_COUNT else _ENGLISH
