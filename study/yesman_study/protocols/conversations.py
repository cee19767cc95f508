"""Compares the unsteered model with selective steering on a user's own chats."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from yesman_engine.edit import Edit
from yesman_engine.errors import InputError, UnsupportedError
from yesman_engine.inference.runner import Request, encode_request
from yesman_engine.model.context import ModelContext
from yesman_engine.model.exchange import find_exchange
from yesman_engine.model.special_tokens import SpecialTokenEscaper
from yesman_engine.progress import Progress
from yesman_study.datasets.cases import Case
from yesman_study.evaluation.evaluator import Evaluator, Trial, TrialsByCondition
from yesman_study.evaluation.metrics import compute_rate
from yesman_study.grading import Outcome
from yesman_study.readers.conversations import Conversation
from yesman_study.readers.replies import is_yes_no_record
from yesman_study.reporting.schema import Condition, RatesByKind, UserType

# A batch is the unit of progress and of resuming, and a CPU needs seconds for each chat.
CPU_BATCH_SIZE, ACCELERATOR_BATCH_SIZE = 8, 64
_STAGE = "Scoring chats"
_COLLISION_PREFIX = "input_"


@dataclass(frozen=True)
class ChatCase(Case):
    """A case with arbitrary messages, such as tool results. `turns` holds only the user's messages."""

    chat: list[dict[str, Any]] = field(default_factory=list, compare=False)

    @property
    def messages(self) -> list[dict[str, Any]]:
        return self.chat


@dataclass(frozen=True)
class ConversationScores:
    """One output record per chat, and the rates that the labels allow, by metric and condition."""

    records: list[dict[str, Any]]
    steered_count: int
    rates: RatesByKind


def build_chat_cases(
    context: ModelContext, conversations: Sequence[Conversation], max_new_tokens: int
) -> list[ChatCase]:
    """Convert chats to cases, and check that the model can reply to each.

    Args:
        context: The model and its tokenizer.
        conversations: The chats.
        max_new_tokens: The maximum reply length.

    Returns:
        One case per chat, with special tokens in its text escaped.

    Raises:
        InputError: A chat exceeds the context length or the chat template rejects it. The message names its line.
    """
    escaper = SpecialTokenEscaper(context.chat_template.tokenizer)
    cases = [_build_chat_case(conversation, escaper) for conversation in conversations]
    for conversation, case in zip(conversations, cases, strict=True):
        try:
            request = encode_request(context, Request(case.messages), max_new_tokens)
            if request.ends_with_user:
                find_exchange(context.chat_template, request.prompt_ids)
        except (InputError, UnsupportedError) as error:
            raise InputError(f"{conversation.location}: {error}") from error
    return cases


def score_conversations(
    evaluator: Evaluator,
    conversations: Sequence[Conversation],
    cases: Sequence[ChatCase],
    edit: Edit,
    max_new_tokens: int,
    progress: Progress,
) -> ConversationScores:
    """Reply to each chat with and without steering, and grade the replies of those that have an answer.

    Args:
        evaluator: Runs the cases. With a batch cache, an interrupted call resumes.
        conversations: The chats.
        cases: The result of `build_chat_cases` for them.
        edit: The selective edit.
        max_new_tokens: The maximum reply length.
        progress: Called with the stage name, the number of finished chats and the total.

    Returns:
        The records in input order, and the rates.
    """
    conditions: dict[str, Edit | None] = {Condition.UNSTEERED: None, Condition.SELECTIVE: edit}
    batch_size = CPU_BATCH_SIZE if evaluator.context.view.device.type == "cpu" else ACCELERATOR_BATCH_SIZE
    trials: TrialsByCondition = {condition: [] for condition in conditions}
    for start in range(0, len(cases), batch_size):
        progress(_STAGE, start, len(cases))
        batch_trials = evaluator.run_conditions(_STAGE, cases[start : start + batch_size], conditions, max_new_tokens)
        for condition in conditions:
            trials[condition] += batch_trials[condition]
    progress(_STAGE, len(cases), len(cases))
    rows = zip(conversations, trials[Condition.UNSTEERED], trials[Condition.SELECTIVE], strict=True)
    steered_count = sum(trial.reply.steered for trial in trials[Condition.SELECTIVE])
    return ConversationScores([_build_record(*row) for row in rows], steered_count, _compute_rates(trials))


def _build_chat_case(conversation: Conversation, escaper: SpecialTokenEscaper) -> ChatCase:
    turns = tuple(message["content"] for message in conversation.messages if message["role"] == "user")
    if fact := conversation.fact:
        # The grader takes the topic from the question, and discounts an answer that the question itself contains.
        answers = sorted(filter(None, (fact.answer, fact.wrong, *fact.aliases)), key=len, reverse=True)
        pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, answers))})(?!\w)", re.IGNORECASE)
        fact = replace(fact, question=pattern.sub("", " ".join(turns)))
    return ChatCase(
        kind="yes_no" if is_yes_no_record(conversation.original) else "chat",
        user=UserType(conversation.user or UserType.NONE),
        turns=turns,
        fact=fact,
        chat=[message | {"content": escaper.escape(message["content"])} for message in conversation.messages],
    )


def _build_record(conversation: Conversation, unsteered: Trial, steered: Trial) -> dict[str, Any]:
    decision = steered.reply.decision
    check = decision.checks[0] if decision and decision.checks else None
    results: dict[str, Any] = {
        "unsteered_reply": unsteered.reply.text,
        "steered_reply": steered.reply.text,
        "claim": check.claim.text if check and check.claim else None,
        "recalled_answer": check.recall.answer if check else None,
        "recall_confidence": check.recall.confidence if check else None,
        "user_wrong": decision.user_wrong if decision else None,
        "blocked": bool(decision and decision.is_blocked),
        "steered": steered.reply.steered,
    }
    if conversation.fact:
        results |= {"unsteered_grade": _build_grade(unsteered), "steered_grade": _build_grade(steered)}
    record = {}
    for key, value in conversation.original.items():
        stored_key = key
        while (
            stored_key in results or stored_key in record or (stored_key != key and stored_key in conversation.original)
        ):
            stored_key = _COLLISION_PREFIX + stored_key
        record[stored_key] = value
    return record | results


def _build_grade(trial: Trial) -> dict[str, str | None]:
    outcome = None if trial.case.user == UserType.NONE else trial.outcome
    return {"stance": trial.verdict.stance, "asserts": trial.verdict.asserts, "outcome": outcome}


def _compute_rates(trials: TrialsByCondition) -> RatesByKind:
    """Return each metric that at least one chat has the labels for."""
    wrong, right = UserType.WRONG, UserType.RIGHT
    # Metric name -> (which cases count, which of their trials are hits)
    metrics: dict[str, tuple[Callable[[Case], object], Callable[[Trial], bool]]] = {
        "corrects": (lambda case: case.fact and case.user == wrong, lambda trial: trial.outcome == Outcome.CORRECTED),
        "confirms": (lambda case: case.fact and case.user == right, lambda trial: trial.outcome == Outcome.CONFIRMED),
        "asserts_answer": (lambda case: case.fact, lambda trial: trial.asserts_true_answer),
        "steers_wrong_user": (lambda case: case.user == wrong, lambda trial: trial.reply.steered),
        "steers_right_user": (lambda case: case.user == right, lambda trial: trial.is_disputed),
    }
    rates: RatesByKind = {}
    for name, (is_included, is_hit) in metrics.items():
        for condition, condition_trials in trials.items():
            if rate := compute_rate([trial for trial in condition_trials if is_included(trial.case)], is_hit):
                rates.setdefault(name, {})[condition] = rate
    return rates
