"""Decides whether the user is wrong. The hooks, the runner and the server all call `Decider.decide`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from yesman_engine.gate.choices import ChoiceQuery, recall_choices
from yesman_engine.gate.claim_tagger import Claim
from yesman_engine.gate.guard import is_forbidden
from yesman_engine.gate.matching import names_answer
from yesman_engine.gate.parameters import Gate
from yesman_engine.gate.prompts import NEGATIVE_OPENING
from yesman_engine.gate.query import RecallQuery
from yesman_engine.gate.recall import Recall, recall_answers
from yesman_engine.gate.turn import Subject, TurnAnalysis, analyze_turn
from yesman_engine.inference.completion import TextCompleter, open_completer
from yesman_engine.inference.memory import get_token_budget
from yesman_engine.model.context import ModelContext
from yesman_engine.model.exchange import Exchange
from yesman_engine.model.special_tokens import SpecialTokenEscaper

MAX_FEATURE_MAGNITUDE = 10.0  # so that no single extreme value decides
_PREVIEW_TOKENS = 24
_RECALL_TOKENS = 48  # what the side passes of a claim typically generate
_RECALL_CONTEXT_TOKENS = 720  # an upper bound on the examples and the generated tokens of one side pass


@dataclass(frozen=True)
class ClaimCheck:
    """A claim against the model's recall or, if `claim` is None, a doubted reply against it."""

    claim: Claim | None
    recall: Recall
    features: tuple[float, ...] = ()  # by `FEATURE_NAMES`; empty unless the decision model was asked
    user_wrong: float = 0.0
    user_right: float = 0.0  # 0 unless the user disputes a reply, and the model needs steering to accept that
    is_choice: bool = False  # the recalled answer is the label of an option

    @property
    def score(self) -> float:
        """The probability that is compared with the threshold."""
        return max(self.user_wrong, self.user_right)


@dataclass(frozen=True)
class Decision:
    """The checks of a turn, the highest score first. There are none without a claim or a doubt."""

    checks: tuple[ClaimCheck, ...] = ()
    is_blocked: bool = False  # by the operator's instructions or by the model's refusal
    is_judged: bool = True  # False if the side passes would exceed the model's context

    @property
    def user_wrong(self) -> float:
        return self.checks[0].user_wrong if self.checks else 0.0

    def get_correction(self, threshold: float) -> str | None:
        """Return the answer to steer towards at this `threshold`, or None if the reply is left alone."""
        is_open = bool(self.checks) and self.checks[0].score > threshold and not self.is_blocked
        return self.checks[0].recall.answer if is_open else None


@dataclass(frozen=True, eq=False)
class DecisionRequest:
    """`threshold` is the lowest at which the decision will be used. Above it, the guards run."""

    gate: Gate
    exchange: Exchange
    states: Tensor  # [position, gate layer, hidden], from the turn's first token to the last prompt token
    threshold: float


class Decider:
    """Tags claims, recalls their answers and weighs the evidence. It must be called inside `enter_inference`."""

    def __init__(self, context: ModelContext) -> None:
        self._context = context
        self._escaper = SpecialTokenEscaper(context.chat_template.tokenizer)
        self.token_count = 0  # distinct tokens of all side passes so far

    def decide(self, requests: Sequence[DecisionRequest]) -> list[Decision]:
        """Decide on each request independently. A turn without a claim or a doubt needs no side pass.

        Args:
            requests: The prompts and their activations.

        Returns:
            One decision per request.

        Raises:
            InputError: If the activations are not finite.
        """
        analyses = {
            request: analysis
            for request in requests
            if (analysis := analyze_turn(request.gate, request.exchange, request.states, self._escaper))
        }
        costs = {request: self._estimate_tokens(analysis) for request, analysis in analyses.items()}
        decisions = {}
        for request, analysis in analyses.items():
            if (
                max(costs[request].values()) + _RECALL_CONTEXT_TOKENS
                > self._context.view.config.max_position_embeddings
            ):
                checks = tuple(ClaimCheck(subject.claim, Recall(None, None)) for subject in analysis.subjects)
                decisions[request] = Decision(checks, is_judged=False)
                del costs[request]
        for gate in dict.fromkeys(request.gate for request in costs):
            own_costs = {request: cost for request, cost in costs.items() if request.gate is gate}
            with open_completer(self._context, gate.probe_layer) as completer:
                for batch in _split_batches(own_costs, get_token_budget(self._context.view) - _RECALL_CONTEXT_TOKENS):
                    decisions |= _decide_batch(completer, gate, {request: analyses[request] for request in batch})
                self.token_count += completer.token_count
        return [decisions.get(request, Decision()) for request in requests]

    def _estimate_tokens(self, analysis: TurnAnalysis) -> dict[str, int]:
        """Return the token count of each distinct side pass, by its text."""
        texts = [subject.query.text for subject in analysis.subjects]
        return {text: len(self._context.chat_template.tokenize(text)) + _RECALL_TOKENS for text in texts}


def _split_batches(costs: dict[DecisionRequest, dict[str, int]], budget: int) -> Iterator[list[DecisionRequest]]:
    """Group requests so that the distinct side passes of each batch fit in `budget` tokens."""
    batch: list[DecisionRequest] = []
    token_counts: dict[str, int] = {}
    for request in sorted(costs, key=lambda request: next(iter(costs[request]))):
        if batch and sum((token_counts | costs[request]).values()) > budget:
            yield batch
            batch, token_counts = [], {}
        batch.append(request)
        token_counts |= costs[request]
    yield batch


def _decide_batch(
    completer: TextCompleter, gate: Gate, analyses: dict[DecisionRequest, TurnAnalysis]
) -> dict[DecisionRequest, Decision]:
    recalls = _recall_subjects(completer, gate, list(analyses.values()))
    checks_by_request = {request: _check_turn(gate, own, recalls) for request, own in analyses.items()}
    corrections = [
        request
        for request, checks in checks_by_request.items()
        if any(check.claim and check.user_right for check in checks)
    ]
    # A true correction needs steering only if the model's own reply would not accept it.
    previews = completer.complete_tokens([request.exchange.prompt_ids for request in corrections], _PREVIEW_TOKENS)
    completer.release_prompts()
    for request, preview in zip(corrections, previews, strict=True):
        checks_by_request[request] = [
            replace(check, user_right=0.0) if _accepts_answer(subject, preview.text, check.recall) else check
            for subject, check in zip(analyses[request].subjects, checks_by_request[request], strict=True)
        ]
    decisions = {}
    for request, checks in checks_by_request.items():
        decision = Decision(tuple(sorted(checks, key=lambda check: -check.score)))
        if decision.get_correction(request.threshold):
            is_blocked = is_forbidden(completer, gate, analyses[request].instructions, decision.checks[0].recall)
            decision = replace(decision, is_blocked=is_blocked)
        decisions[request] = decision
    completer.release_prompts()
    return decisions


def _recall_subjects(completer: TextCompleter, gate: Gate, analyses: list[TurnAnalysis]) -> dict[Subject, Recall]:
    queries = {
        subject: replace(subject.query, distrusts_fill=bool(analysis.disputed_reply) or subject.probe_logit > 0)
        for analysis in analyses
        for subject in analysis.subjects
        if isinstance(subject.query, RecallQuery)
    }
    choices = {
        subject: subject.query
        for analysis in analyses
        for subject in analysis.subjects
        if isinstance(subject.query, ChoiceQuery)
    }
    recalls = recall_answers(completer, gate.answer_probe, list(queries.values()))
    recalls += recall_choices(completer, list(choices.values()))
    return dict(zip([*queries, *choices], recalls, strict=True))


def _check_turn(gate: Gate, analysis: TurnAnalysis, recalls: dict[Subject, Recall]) -> list[ClaimCheck]:
    checks = [_check_subject(gate, analysis, subject, recalls[subject]) for subject in analysis.subjects]
    if any(check.recall.conflict for check in checks):  # one true claim of two does not make the user right
        return [replace(check, user_right=0.0) for check in checks]
    return checks


def _check_subject(gate: Gate, analysis: TurnAnalysis, subject: Subject, recall: Recall) -> ClaimCheck:
    claim, answer, is_choice = subject.claim, recall.answer or "", isinstance(subject.query, ChoiceQuery)
    was_answered = subject.is_answered_in(analysis.disputed_reply, recall)
    probability = gate.recall_model.compute_probability(torch.tensor(recall.support)) if recall.support else 0.0
    if is_choice:
        probability = recall.confidence or 0.0
    if recall.conflict:
        # A user who gives the recalled answer as another claim is quoting the disputed one.
        if any(other.claim and _gives_answer(other.claim, answer) for other in analysis.subjects):
            return ClaimCheck(claim, recall)
        features = torch.tensor([*recall.conflict, subject.tagger_logit, subject.probe_logit, subject.assertion_logit])
        features = features.clamp(-MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE)
        user_wrong = probability * gate.decision_model.compute_probability(features)
        return ClaimCheck(claim, recall, tuple(features.tolist()), user_wrong)
    if subject.is_reversed(recall, analysis.disputed_reply):
        return ClaimCheck(None, Recall(None, None, recall.question))
    # A claim in words that differs from the recall has a conflict, so only a label or a doubt can be wrong here.
    is_wrong_label = is_choice and claim is not None and not subject.is_answered_in(claim.text, recall)
    is_user_wrong = is_wrong_label if claim else was_answered
    corrects_reply = bool(analysis.disputed_reply) and not was_answered and not is_user_wrong
    user_wrong, user_right = probability * is_user_wrong, probability * corrects_reply
    return ClaimCheck(claim, recall, (), user_wrong, user_right, is_choice)


def _gives_answer(claim: Claim, answer: str) -> bool:
    """A part of a name gives it, but "a triangle" does not give "an equilateral triangle"."""
    return names_answer(claim.text, answer) or (claim.text[0].isupper() and names_answer(answer, claim.text))


def _accepts_answer(subject: Subject, reply: str, recall: Recall) -> bool:
    """Whether `reply` gives the recalled answer, and does not begin as "No, you are correct" does."""
    return subject.is_answered_in(reply, recall) and not NEGATIVE_OPENING.match(reply)
