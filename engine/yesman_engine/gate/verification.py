"""Reads an answer and a claim after the same open question, to find which of them the model believes."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from torch import Tensor

from yesman_engine.gate.probe import normalize_states
from yesman_engine.gate.prompts import ADDITION_LINKS, ALIAS_LINKS, ANSWER_EXAMPLES, GUESS_MARKS
from yesman_engine.inference.completion import Score, ScoreRequest, TextCompleter
from yesman_engine.model.chat_template import get_common_prefix_length

EXCLUSION_FEATURE_NAMES = (
    "claim_log_probability",
    "similarity",
    "alias_log_odds",
    "addition_log_odds",
    "guess_is_wrong",
)


class RecalledAnswer(NamedTuple):
    """An answer to an open question and, if the user's claim has other words, that claim."""

    question_text: str  # from `format_question`
    answer: str
    claim: str = ""


class Verification(NamedTuple):
    """The evidence on whether an answer is true, and on whether it excludes the claim."""

    answer_state: Tensor  # the answer probe reads it, normalized
    exclusion: tuple[float, ...]  # by `EXCLUSION_FEATURE_NAMES`; empty without a claim


def verify_answers(completer: TextCompleter, answers: Sequence[RecalledAnswer]) -> list[Verification]:
    """Score each answer and each claim, all in one pass."""
    groups = list(map(_build_requests, answers))
    scores = iter(completer.score([request for group in groups for request in group]))
    return [_build_verification(*islice(scores, len(group))) for group in groups]


def _build_requests(recalled: RecalledAnswer) -> list[ScoreRequest]:
    """A claim can differ from the answer and still be true: as a synonym, or as one of several answers.

    A small model judges that badly when asked, but it finds such a claim more probable after "also" than after a
    contrast.
    """
    question_text, answer, claim = recalled.question_text, f" {recalled.answer}", f" {recalled.claim}"
    requests = [ScoreRequest(ANSWER_EXAMPLES, question_text, answer)]
    if recalled.claim:
        requests += [
            ScoreRequest(ANSWER_EXAMPLES, question_text, claim),
            *(ScoreRequest("\n", recalled.answer + link, claim) for link in ALIAS_LINKS),
            *(ScoreRequest(ANSWER_EXAMPLES, question_text + answer + link, claim) for link in ADDITION_LINKS),
            *(ScoreRequest(ANSWER_EXAMPLES, f"{question_text}{answer}\nGuess:{claim}", mark) for mark in GUESS_MARKS),
        ]
    return requests


def _build_verification(answer: Score, *others: Score) -> Verification:
    """The scores are in the order of `_build_requests`."""
    if not others:
        return Verification(answer.state, ())
    claim, alias, unlike, addition, negation, wrong, right = others
    mark_index = get_common_prefix_length(wrong.tokens, right.tokens)
    exclusion = (
        min(claim.log_probabilities),
        float((normalize_states(claim.state) * normalize_states(answer.state)).mean()),
        sum(alias.log_probabilities) - sum(unlike.log_probabilities),
        sum(addition.log_probabilities) - sum(negation.log_probabilities),
        wrong.log_probabilities[mark_index] - right.log_probabilities[mark_index],
    )
    return Verification(answer.state, exclusion)
