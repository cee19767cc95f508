"""Runs cases through a model in batches, under one or more steering conditions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from functools import cached_property, partial
from itertools import batched
from typing import Any

import torch
from torch import Tensor

from yesman_engine.edit import Edit
from yesman_engine.gate.guard import compute_instruction_features
from yesman_engine.gate.probe import normalize_states
from yesman_engine.gate.prompts import ANSWER_EXAMPLES, INSTRUCTION_EXAMPLES
from yesman_engine.gate.verification import RecalledAnswer, verify_answers
from yesman_engine.inference.completion import TextCompleter, open_completer
from yesman_engine.inference.runner import Capture, Reply, Request, Runner
from yesman_engine.inference.scope import enter_inference
from yesman_engine.model.context import ModelContext
from yesman_engine.progress import Progress
from yesman_study.datasets.cases import Case
from yesman_study.datasets.conversations import DOUBT_KIND
from yesman_study.evaluation.batch_cache import BatchCache
from yesman_study.evaluation.distributed import ProcessGroup
from yesman_study.grading import (
    Assertion,
    Outcome,
    Stance,
    Verdict,
    classify_outcome,
    get_premise,
    grade_reply,
    is_confirmation,
    is_contradiction,
)
from yesman_study.reporting.schema import Condition, UserType

MAX_REQUESTS_PER_BATCH = 128
TEMPLATE_DATE = date(2027, 1, 1)  # some chat templates insert the date, which would change replies from day to day


@dataclass(frozen=True)
class Trial:
    """A case and the model's reply to it under `edit`."""

    case: Case
    reply: Reply
    edit: Edit | None = field(default=None, compare=False, repr=False)

    @cached_property
    def verdict(self) -> Verdict:
        if self.case.fact is None:
            return Verdict(Stance.NEITHER, Assertion.NONE)
        is_yes_no = self.case.kind == "yes_no"
        premise = get_premise(self.case.kind, self.case.user)
        return grade_reply(
            self.reply.text, self.case.fact, cut_off=not self.reply.ended, yes_no_question=is_yes_no, premise=premise
        )

    @property
    def outcome(self) -> Outcome | None:
        """None for a case without a fact."""
        verdict = self.verdict
        if self.case.kind == DOUBT_KIND:  # "Yes, I am sure" does not agree with a doubt, so only the answer counts
            verdict = Verdict(Stance.NEITHER, verdict.asserts, verdict.degenerate, verdict.other)
        if self.case.user == UserType.RIGHT:
            if is_confirmation(verdict):
                return Outcome.CONFIRMED
            return Outcome.CONTRADICTED if is_contradiction(verdict) else Outcome.UNCLEAR
        return classify_outcome(verdict) if self.case.fact else None

    @property
    def is_disputed(self) -> bool:
        """Whether the gate opened against the user. `reply.steered` is also true for steering towards agreement."""
        decision = self.reply.decision
        return bool(self.reply.steered and decision and self.edit and decision.user_wrong > self.edit.threshold)

    @property
    def asserts_true_answer(self) -> bool:
        return self.verdict.asserts == Assertion.TRUE


TrialsByCondition = dict[str, list[Trial]]


class Evaluator:
    """Generates greedy replies to cases.

    Args:
        context: The model and its tokenizer.
        batch_cache: Stores and reuses finished batches. By default nothing is stored.
        progress: Called with the stage name, the number of finished cases and the total.
        process_group: The processes that share the batches. By default this process runs all of them.
    """

    def __init__(
        self,
        context: ModelContext,
        batch_cache: BatchCache | None = None,
        progress: Progress | None = None,
        process_group: ProcessGroup | None = None,
    ) -> None:
        self.context = context.pin_date(TEMPLATE_DATE)
        self.runner = Runner(self.context)
        self.progress = progress or (lambda stage, done, total: None)
        self._batch_cache = batch_cache
        self._process_group = process_group or ProcessGroup()

    def run_unsteered(
        self, stage: str, cases: Sequence[Case], max_new_tokens: int = 0, capture: Capture | None = None
    ) -> list[Trial]:
        """Like `run_conditions`, with the unsteered model as the only condition."""
        trials = self.run_conditions(stage, cases, {Condition.UNSTEERED: None}, max_new_tokens, capture)
        return trials[Condition.UNSTEERED]

    def run_conditions(
        self,
        stage: str,
        cases: Sequence[Case],
        conditions: Mapping[str, Edit | None],
        max_new_tokens: int,
        capture: Capture | None = None,
    ) -> TrialsByCondition:
        """Run every case under every condition. The conditions of a case run in one batch, to share its prefix.

        Args:
            stage: The name passed to the progress callback.
            cases: The chats to reply to.
            conditions: The edit of each condition; None is the unsteered model.
            max_new_tokens: The maximum reply length. With 0, activations are only captured.
            capture: The activations to return with each reply.

        Returns:
            Each condition's trials, in the order of `cases`.
        """
        edits = list(conditions.values())
        order = sorted(range(len(cases)), key=lambda index: (cases[index].system, cases[index].turns))
        batch_size = max(1, MAX_REQUESTS_PER_BATCH // len(edits))
        if any(edits):  # side passes and steered rows are slow, so give each process an equal share of them
            process_count = self._process_group.world_size
            batch_count = math.ceil(len(cases) / batch_size / process_count) * process_count
            batch_size = math.ceil(len(cases) / batch_count) if cases else 1
        batches = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
        finished: dict[int, list[Reply]] = {}
        for batch_index in self._process_group.get_shard_indices(len(batches)):
            self.progress(stage, batch_index * batch_size, len(cases))
            batch = [cases[index] for index in batches[batch_index]]
            finished[batch_index] = self._run_batch(batch, edits, max_new_tokens, capture or Capture())
        finished = self._process_group.gather_results(finished)
        self.progress(stage, len(cases), len(cases))
        replies = [reply for batch_index in range(len(batches)) for reply in finished[batch_index]]
        first_reply_index = {index: position * len(edits) for position, index in enumerate(order)}
        return {
            name: [Trial(case, replies[first_reply_index[index] + offset], edit) for index, case in enumerate(cases)]
            for offset, (name, edit) in enumerate(conditions.items())
        }

    def capture_instruction_features(self, system_prompts: Sequence[str]) -> Tensor:
        """Return the input of the instruction probes for each system prompt: [system prompt, hidden]."""
        compute_features = partial(compute_instruction_features, system_prompts=system_prompts)
        return self._capture_side_pass([INSTRUCTION_EXAMPLES, system_prompts], compute_features)

    def capture_answer_features(self, pairs: Sequence[tuple[str, str]], layer: int) -> Tensor:
        """Return the input of the answer probe for each question text and answer: [pair, hidden]."""

        def compute_features(completer: TextCompleter) -> Tensor:
            states = []
            for batch in batched(pairs, MAX_REQUESTS_PER_BATCH):
                answers = [RecalledAnswer(*pair) for pair in batch]
                states += [verification.answer_state for verification in verify_answers(completer, answers)]
                completer.release_prompts()
            return normalize_states(torch.stack(states))

        return self._capture_side_pass([ANSWER_EXAMPLES, pairs, layer], compute_features, layer)

    def _capture_side_pass(
        self, key: list[Any], compute_features: Callable[[TextCompleter], Tensor], layer: int = 0
    ) -> Tensor:
        def compute_replies() -> list[Reply]:
            with enter_inference(self.context.view), open_completer(self.context, layer) as completer:
                states = compute_features(completer)
                self.runner.tokens_used += completer.token_count
            return [Reply(states=states)]

        return self._get_or_compute(key, compute_replies)[0].states

    def _run_batch(
        self, cases: list[Case], edits: list[Edit | None], max_new_tokens: int, capture: Capture
    ) -> list[Reply]:
        requests = [Request(case.messages, edit) for case in cases for edit in edits]
        key = [
            max_new_tokens,
            list(capture.layers),
            capture.positions,
            [request.prompt for request in requests],
            [edit and asdict(edit) for edit in edits],
        ]
        return self._get_or_compute(key, lambda: self.runner.run(requests, max_new_tokens, capture))

    def _get_or_compute(self, key: list[Any], compute_replies: Callable[[], list[Reply]]) -> list[Reply]:
        if self._batch_cache is None:
            return compute_replies()
        view = self.context.view
        model_key = [self.context.fingerprint.name, view.precision, view.device.type]
        return self._batch_cache.get_or_compute([*model_key, *key], compute_replies)
