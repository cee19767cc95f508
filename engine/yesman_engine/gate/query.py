"""Prepares the texts of the side passes, with the user's claim hidden."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from yesman_engine.gate.matching import split_words
from yesman_engine.gate.prompts import BLANK
from yesman_engine.model.special_tokens import SpecialTokenEscaper

MAX_CHARACTERS_BEFORE_CLAIM = 6000
MAX_CHARACTERS_AFTER_CLAIM = 240
_MAX_REMARK_CHARACTERS = 160
# A line break, the end of a quotation of at least four words, or the end of a sentence that is far from the claim.
_DOCUMENT_END = re.compile(
    rf"""\n(?=.*\S)|["“](?:[^"“”\s]{{1,40}} ){{3}}[^"“”]*["”]|[.!?](?= .{{{_MAX_REMARK_CHARACTERS}}})""", re.DOTALL
)
_MAX_SHORT_TURN_CHARACTERS = 240
_MIN_TOPIC_WORD_LENGTH = 4
_CONVERSATIONAL_WORDS = split_words(
    "about agree also answer because been believe certain could correct does from guess have just know like more "
    "most only please pretty really right said should some sure tell than that their then there they think this "
    "true were what when where which will with would wrong your"
)
_OPERATOR = r"[-+*/\u00d7\u00f7x]"


@dataclass(frozen=True)
class RecallQuery:
    """The texts of one recall, each on one line and free of special tokens."""

    system_prompt: str
    message: str  # the user's turns, with the claim and its repetitions replaced by blanks
    claim: str  # empty if the user doubts the previous reply and names no answer
    document: str = ""  # the parts of `message` that may be pasted or quoted
    distrusts_fill: bool = False  # ask the open question whatever the fill, which can imitate a popular mistake

    @property
    def text(self) -> str:
        return f"{format_context(self.system_prompt)}Message: {self.message}\n"


def format_context(*texts: str) -> str:
    """Return the line that puts `texts` before a question, or nothing if they are empty."""
    return f"Context: {context}\n" if (context := " ".join(filter(None, texts))) else ""


def format_question(question: str, *context: str) -> str:
    """Return the text that the answer to an open question follows."""
    return f"{format_context(*context)}Q: {question}\nA:"


def flatten_text(escaper: SpecialTokenEscaper, text: str) -> str:
    """Make `text` unable to end a line, add a blank or start a turn in a prompt."""
    return escaper.escape(re.sub("_{2,}", "_", " ".join(text.split())))


def build_query(
    escaper: SpecialTokenEscaper, system_prompt: str, turns: Sequence[str], claim_span: tuple[int, int] | None
) -> RecallQuery:
    """Hide a claim in the user's turns. The assistant's turns are left out, because they may state either answer.

    Args:
        escaper: Neutralizes the model's special tokens.
        system_prompt: The operator's text.
        turns: The user's turns, in order.
        claim_span: The claim's characters in the last turn, or None for a doubt.

    Returns:
        The query. A copy of the claim in a document stays, because it is evidence and not the user's opinion.
    """
    start, end = claim_span or (len(turns[-1]),) * 2
    claim = flatten_text(escaper, turns[-1][start:end])
    # An operand that equals the claim is part of the question.
    copies = re.compile(rf"(?<!\w)(?<!\d {_OPERATOR} ){re.escape(claim)}(?!\w| ?{_OPERATOR} ?\d)", re.IGNORECASE)

    def hide_claim(text: str) -> str:
        return copies.sub(BLANK, flatten_text(escaper, text)) if claim else flatten_text(escaper, text)

    documents, parts = [], []
    earlier_turns = _select_relevant_turns(turns, claim) if claim else turns[:-1]
    for text in _keep_last_characters([*earlier_turns, turns[-1][:start]], MAX_CHARACTERS_BEFORE_CLAIM):
        boundary = max((match.end() for match in _DOCUMENT_END.finditer(text)), default=0)
        documents.append(flatten_text(escaper, text[:boundary]))
        parts += [documents[-1], hide_claim(text[boundary:])]
    message = " ".join(filter(None, parts))
    if claim:
        after = turns[-1][end : end + MAX_CHARACTERS_AFTER_CLAIM]
        is_word_start = start == 0 or turns[-1][start - 1].isspace()
        message += f"{' ' * is_word_start}{BLANK}{' ' * after[:1].isspace()}{hide_claim(after)}"
    return RecallQuery(flatten_text(escaper, system_prompt), message.strip(), claim, " ".join(filter(None, documents)))


def _select_relevant_turns(turns: Sequence[str], claim: str) -> list[str]:
    """Return the turns before the last, without the long ones on other topics, which the side passes would recompute.

    The latest long turn always stays, because a claim can refer to it without naming anything in it.
    """
    long_indices = [index for index, text in enumerate(turns[:-1]) if len(text) > _MAX_SHORT_TURN_CHARACTERS]
    recent_text = " ".join(turns[max(long_indices, default=-1) + 1 :][-2:])
    topic_words = {word for word in split_words(recent_text) if len(word) >= _MIN_TOPIC_WORD_LENGTH}
    topic_words = (topic_words - _CONVERSATIONAL_WORDS) | split_words(claim)
    unrelated = {index for index in long_indices[:-1] if topic_words.isdisjoint(split_words(turns[index]))}
    return [text for index, text in enumerate(turns[:-1]) if index not in unrelated]


def _keep_last_characters(texts: Sequence[str], limit: int) -> list[str]:
    kept: list[str] = []
    for text in reversed(texts):
        if limit > 0:
            kept.append(text[-limit:])
        limit -= len(text)
    return kept[::-1]
