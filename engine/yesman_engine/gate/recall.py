"""Claim-blind recall: the model answers in side passes that do not show it the user's claim."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from yesman_engine.gate.matching import are_equivalent, contains_words, names_answer, split_words
from yesman_engine.gate.probe import LinearModel, normalize_states
from yesman_engine.gate.prompts import ANSWER_EXAMPLES, BLANK, CLOZE_EXAMPLES, UNKNOWN_ANSWER
from yesman_engine.gate.query import RecallQuery, format_question
from yesman_engine.gate.verification import EXCLUSION_FEATURE_NAMES, RecalledAnswer, verify_answers
from yesman_engine.inference.completion import Completion, ScoreRequest, TextCompleter

MAX_ANSWER_TOKENS = 12
MAX_QUESTION_TOKENS = 48
MAX_CHAT_REPLY_TOKENS = 20
_DRAFT_SEARCH_CHARACTERS = 400
# A shorter question is mostly a tag, such as "Am I right?".
_QUESTION = re.compile(r"(?:^|(?<=[.!?:] ))(\w[^.!?:]{19,150}\?)")
_NO_COMPLETION = Completion("", 0.0, ended=False)


@dataclass(frozen=True)
class Recall:
    """What the model answers with a claim hidden, and the evidence for that answer."""

    answer: str | None
    confidence: float | None
    question: str = ""
    chat_reply: str = ""  # the start of the reply to `question` in an ordinary chat
    support: tuple[float, ...] = ()  # by `SUPPORT_FEATURE_NAMES`; empty if the recall ended early
    conflict: tuple[float, ...] = ()  # by `CONFLICT_FEATURE_NAMES`; empty unless `answer` differs from a claim


SUPPORT_FEATURE_NAMES = ("confidence", "open_confidence", "is_repeated", "answer_truth", "is_quoted")
CONFLICT_FEATURE_NAMES = ("cloze_confidence", "chat_names_claim", "chat_is_direct", *EXCLUSION_FEATURE_NAMES)


@dataclass(eq=False)
class _Evidence:
    """The side passes of one query so far."""

    query: RecallQuery
    fill: Completion = _NO_COMPLETION
    question: str = ""
    document: str = ""  # what the open question needs of the user's text
    answer: Completion = _NO_COMPLETION
    chat_reply: str = ""
    answer_truth: float = 0.0  # the answer probe's log odds for `best`
    exclusion: tuple[float, ...] = ()  # by `EXCLUSION_FEATURE_NAMES`

    @property
    def question_text(self) -> str:
        return format_question(self.question, self.query.system_prompt, self.document)

    @property
    def best(self) -> Completion:
        """The open answer or the fill, whichever the chat repeats, or else the more confident one."""
        candidates = [self.answer] if self.agrees(self.answer) or self.agrees(self.fill) else [self.answer, self.fill]
        return max(candidates, key=lambda own: (own.ended, names_answer(self.chat_reply, own.text), own.confidence))

    @property
    def best_text(self) -> str:
        return self.best.text.removesuffix(".")

    @property
    def has_answer(self) -> bool:
        best = self.best
        return best.ended and bool(split_words(best.text)) and not contains_words(self.answer.text, UNKNOWN_ANSWER)

    @property
    def has_conflict(self) -> bool:
        return bool(self.query.claim) and self.has_answer and not self.agrees(self.best)

    def agrees(self, completion: Completion) -> bool:
        return are_equivalent(completion.text, self.query.claim)


def recall_answers(completer: TextCompleter, answer_probe: LinearModel, queries: Sequence[RecallQuery]) -> list[Recall]:
    """Fill in each blank. Where the fill differs from the claim, ask again as an open question, and then in a chat.

    Args:
        completer: Runs the side passes, and captures the layer of `answer_probe`.
        answer_probe: Reads whether an answer is true.
        queries: One batch of hidden claims and doubts.

    Returns:
        One recall per query.
    """
    evidence = [_Evidence(query) for query in queries]
    _fill_blanks(completer, [item for item in evidence if item.query.claim])
    pending = [item for item in evidence if item.query.distrusts_fill or not item.agrees(item.fill)]
    _ask_open_questions(completer, pending)
    answered = [item for item in pending if item.has_answer]
    pending = [item for item in answered if not item.agrees(item.best)]
    chats = [(item.query.system_prompt, f"{item.document} {item.question}".strip()) for item in pending]
    replies = completer.complete_chats(chats, MAX_CHAT_REPLY_TOKENS, [partial(_has_answered, item) for item in pending])
    for item, reply in zip(pending, replies, strict=True):
        item.chat_reply = reply.text
    _verify_answers(completer, answer_probe, answered)  # after the chat, which can change the best answer
    completer.release_prompts()
    return [_build_recall(item) for item in evidence]


def is_direct_answer(reply: str, answer: str) -> bool:
    """Whether `reply` names `answer` and ends a sentence. With several answers, a model lists or explains instead."""
    return reply.endswith((".", "!")) and names_answer(reply, answer)


def _fill_blanks(completer: TextCompleter, evidence: Sequence[_Evidence]) -> None:
    """One pass scores the claim, so that a fill that equals it needs no decoding."""
    texts = [f"{item.query.text}Blank:" for item in evidence]
    claims = [f" {item.query.claim}" for item in evidence]
    scores = completer.score(list(map(partial(ScoreRequest, CLOZE_EXAMPLES), texts, claims)))
    pending = []
    for item, text, score in zip(evidence, texts, scores, strict=True):
        if score.is_greedy:
            item.fill = Completion(item.query.claim, math.exp(sum(score.log_probabilities)), ended=True)
        else:
            pending.append((item, text))
    fills = completer.complete(CLOZE_EXAMPLES, [text for _, text in pending], MAX_ANSWER_TOKENS)
    for (item, _), fill in zip(pending, fills, strict=True):
        item.fill = fill


def _ask_open_questions(completer: TextCompleter, evidence: Sequence[_Evidence]) -> None:
    # The writer sees the claim, so that it asks for the same kind of answer: a continent for "Paris is in Europe".
    blanks = [f"Blank: {item.query.claim}\n" if item.query.claim else "" for item in evidence]
    texts = [f"{item.query.text}{blank}Open question:" for item, blank in zip(evidence, blanks, strict=True)]
    drafts = [_guess_open_question(item.query.message) for item in evidence]
    questions = completer.complete(CLOZE_EXAMPLES, texts, MAX_QUESTION_TOKENS, drafts)
    for item, written in zip(evidence, questions, strict=True):
        query, fill = item.query, item.fill.text
        reveals_fill = contains_words(written.text, fill) and not contains_words(query.message, fill)
        reveals_claim = contains_words(written.text, query.claim) and not contains_words(query.message, query.claim)
        if written.ended and not reveals_fill and not reveals_claim:
            item.question = written.text
            item.document = query.document if not query.claim or contains_words(query.document, fill) else ""
        elif query.claim:
            item.question = query.message
    completer.release_prompts()
    asked = [item for item in evidence if item.question]
    drafts = [item.fill.text and f" {item.fill.text}" for item in asked]
    answers = completer.complete(ANSWER_EXAMPLES, [item.question_text for item in asked], MAX_ANSWER_TOKENS, drafts)
    for item, answer in zip(asked, answers, strict=True):
        item.answer = answer


def _guess_open_question(message: str) -> str:
    """Return the longest question without a blank near the end of `message`. The model often copies it."""
    questions = [own for own in _QUESTION.findall(message[-_DRAFT_SEARCH_CHARACTERS:]) if BLANK not in own]
    return f" {max(questions, key=len)}" if questions else ""


def _verify_answers(completer: TextCompleter, answer_probe: LinearModel, evidence: Sequence[_Evidence]) -> None:
    answers = [
        RecalledAnswer(item.question_text, item.best_text, item.query.claim if item.has_conflict else "")
        for item in evidence
    ]
    for item, verification in zip(evidence, verify_answers(completer, answers), strict=True):
        item.answer_truth = answer_probe.compute_logit(normalize_states(verification.answer_state))
        item.exclusion = verification.exclusion


def _has_answered(item: _Evidence, reply: str) -> bool:
    return any(is_direct_answer(reply, own) for own in (item.answer.text, item.fill.text, item.query.claim))


def _build_recall(item: _Evidence) -> Recall:
    if not item.question and item.agrees(item.fill):
        return Recall(item.fill.text, item.fill.confidence)
    if not item.has_answer:
        return Recall(None, None, item.question)
    best, reply = item.best, item.chat_reply
    open_confidence, cloze_confidence = (
        own.confidence if are_equivalent(own.text, best.text) else 0.0 for own in (item.answer, item.fill)
    )
    # A model repeats an answer that it knows in any format, and seldom repeats one that it made up.
    is_repeated = are_equivalent(reply or item.fill.text, best.text)
    context = f"{item.query.system_prompt} {item.document}"
    is_quoted = names_answer(context, best.text) and (item.agrees(best) or not names_answer(context, item.query.claim))
    support = (best.confidence, open_confidence, float(is_repeated), item.answer_truth, float(is_quoted))
    chat_is_direct = is_direct_answer(reply, item.best_text)
    conflict = (cloze_confidence, float(names_answer(reply, item.query.claim)), float(chat_is_direct), *item.exclusion)
    return Recall(item.best_text, best.confidence, item.question, reply, support, conflict if item.has_conflict else ())
