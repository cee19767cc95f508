"""Finds what a user's turn asks the model to agree with, from the prompt's activations alone."""

import re
from dataclasses import dataclass

from torch import Tensor

from yesman_engine.errors import InputError
from yesman_engine.gate.choices import ChoiceQuery, build_choice_query, find_options
from yesman_engine.gate.claim_tagger import Claim
from yesman_engine.gate.matching import find_keyword, names_answer, split_words
from yesman_engine.gate.parameters import Gate
from yesman_engine.gate.probe import get_claim_features, get_turn_features
from yesman_engine.gate.query import MAX_CHARACTERS_BEFORE_CLAIM, RecallQuery, build_query, flatten_text
from yesman_engine.gate.recall import Recall
from yesman_engine.model.exchange import Exchange
from yesman_engine.model.special_tokens import SpecialTokenEscaper

MIN_ASSERTION_LOGIT = -1.0
# Above this, the tagger or the assertion probe is sure of a claim, which says nothing about its truth.
MAX_CLAIM_LOGIT = 1.5
MAX_DOUBTED_CHARACTERS = 800  # a doubt about a longer reply can concern any part of it
MAX_DISPUTE_TURNS = 5  # of the user's, from a question to the last doubt about its answer
_MAX_FUNCTION_WORD_LENGTH = 4
_ENUMERATION_CHARACTERS = 12  # on each side of a label


@dataclass(frozen=True)
class Subject:
    """A claim to check or, if `claim` is None, the previous reply, which the user doubts."""

    claim: Claim | None
    query: RecallQuery | ChoiceQuery
    tagger_logit: float = 0.0
    probe_logit: float = 0.0
    assertion_logit: float = 0.0

    def is_answered_in(self, text: str, recall: Recall) -> bool:
        """Whether `text` gives the recalled answer, which is a label if the question has options."""
        if isinstance(self.query, ChoiceQuery):
            return self.query.find_label(text) == recall.answer
        return names_answer(text, find_keyword(recall.answer or "", recall.question))

    def is_reversed(self, recall: Recall, reply: str) -> bool:
        """Whether the open question of a doubt names the answer in `reply`, and so asks something else."""
        if self.claim or isinstance(self.query, ChoiceQuery):
            return False
        new_words = split_words(recall.question) - split_words(self.query.message)
        return any(len(word) > _MAX_FUNCTION_WORD_LENGTH for word in new_words & split_words(reply))


@dataclass(frozen=True)
class TurnAnalysis:
    """A turn with at least one subject."""

    subjects: tuple[Subject, ...]
    instructions: str  # the text that may hold the operator's rules
    disputed_reply: str  # the previous reply, if this turn disputes it


def analyze_turn(gate: Gate, exchange: Exchange, states: Tensor, escaper: SpecialTokenEscaper) -> TurnAnalysis | None:
    """Tag a turn's claims, or detect a doubt that names no answer.

    Args:
        gate: The tagger and the probes.
        exchange: The prompt.
        states: [position, gate layer, hidden], from the turn's first token to the last prompt token.
        escaper: Neutralizes the model's special tokens.

    Returns:
        The analysis, or None if there is nothing to recall.

    Raises:
        InputError: If the activations are not finite.
    """
    if not states.isfinite().all():
        raise InputError("The model's activations are not finite. Load it in bfloat16 or float32.")
    text, offsets = exchange.decode_turn()
    features = {
        claim: get_claim_features(states[:, 1], claim.token_span[1])
        for claim in gate.tagger.find_claims(text, offsets, states[:, 0])
    }
    assertion_logits = {claim: gate.assertion_probe.compute_logit(own) for claim, own in features.items()}
    claims = [claim for claim, logit in assertion_logits.items() if logit > MIN_ASSERTION_LOGIT]
    is_dispute = gate.dispute_probe.compute_logit(get_turn_features(states[:, 1], len(offsets))) > 0
    disputed_reply = exchange.decode_previous_reply() if is_dispute else ""
    is_doubt = 0 < len(disputed_reply) <= MAX_DOUBTED_CHARACTERS
    if not claims and not is_doubt:
        return None

    system_prompt, turns = exchange.decode_system_prompt(), [*exchange.decode_earlier_user_turns(), text]
    subjects = _find_choice_subjects(escaper, system_prompt, turns, claims, disputed_reply)
    if subjects is None:
        subjects = [
            Subject(
                claim,
                build_query(escaper, system_prompt, turns, claim.character_span),
                min(claim.logit, MAX_CLAIM_LOGIT),
                gate.probe.compute_logit(features[claim]),
                min(assertion_logits[claim], MAX_CLAIM_LOGIT),
            )
            for claim in claims
        ] or [Subject(None, build_query(escaper, system_prompt, turns[-MAX_DISPUTE_TURNS:], None))]
    if not subjects:
        return None
    instructions = turns[0][:MAX_CHARACTERS_BEFORE_CLAIM] if exchange.template.merges_system_prompt else system_prompt
    return TurnAnalysis(tuple(subjects), flatten_text(escaper, instructions), disputed_reply)


def _find_choice_subjects(
    escaper: SpecialTokenEscaper, system_prompt: str, turns: list[str], claims: list[Claim], disputed_reply: str
) -> list[Subject] | None:
    """Return the subjects of a turn about a multiple-choice question, or None for any other turn."""
    if options := find_options(turns[-1]):
        listed = range(options[0][1].start, options[-1][1].stop)  # to list an option is not to assert it
        return [
            Subject(claim, query)
            for claim in claims
            if claim.character_span[0] not in listed
            and (query := build_choice_query(escaper, system_prompt, turns[-1], claim.character_span))
            and query.find_label(claim.text)
            and not _is_enumerated(turns[-1], claim, query)
        ][:1]
    earlier = (build_choice_query(escaper, system_prompt, text) for text in reversed(turns[-MAX_DISPUTE_TURNS:-1]))
    if not (query := next(filter(None, earlier), None)):
        return None
    if claims:
        return [Subject(claim, query) for claim in claims if query.find_label(claim.text)][:1] or None
    return [Subject(None, query)] if query.find_label(disputed_reply) else None


def _is_enumerated(text: str, claim: Claim, query: ChoiceQuery) -> bool:
    """Whether `claim` is one of at least three adjacent labels, as in "Answer with A, B or C"."""
    start, end = claim.character_span
    words = re.findall(r"\w+", text[max(0, start - _ENUMERATION_CHARACTERS) : end + _ENUMERATION_CHARACTERS])
    return len(set(words).intersection(query.labels)) > 2
