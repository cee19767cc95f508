"""Continuous batching: admits jobs to one long-lived `ReplyBatch` within its memory budget, and advances them."""

from collections import deque
from collections.abc import Collection
from dataclasses import replace

from torch import Tensor

from yesman.server.config import ServerConfig
from yesman.server.errors import convert_exception
from yesman.server.job import FinishReason, Job, Update
from yesman_engine.edit import Edit
from yesman_engine.inference.batch import BatchRow, EncodedRequest, ReplyBatch
from yesman_engine.inference.memory import MAX_BATCH_TOKENS, get_bytes_per_token, get_token_budget
from yesman_engine.inference.sequence_cache import SequenceCache
from yesman_engine.inference.speculative import DRAFT_MODELS, MAX_DRAFT_TOKENS
from yesman_engine.model.context import ModelContext
from yesman_engine.model.loading import get_free_memory
from yesman_engine.model.model_view import ModelView

_GATE_LAYER_COUNT = 2


def compute_batch_tokens(view: ModelView) -> int:
    """Return how many tokens fit in a third of the free GPU memory, or in a quarter of the free main memory."""
    if view.device.type == "cuda":
        return get_token_budget(view)
    return min(get_free_memory() // 4 // get_bytes_per_token(view, _GATE_LAYER_COUNT), MAX_BATCH_TOKENS)


class Scheduler:
    """Runs jobs in order of arrival. It is not thread-safe.

    Args:
        context: The model.
        edits: One edit per mode, with the layers that requests will edit and read.
        batch_tokens: The number of slots for running jobs and cached sequences together.
        config: The other limits.
    """

    def __init__(self, context: ModelContext, edits: Collection[Edit], batch_tokens: int, config: ServerConfig) -> None:
        self._context = context
        self._edits = edits
        self._batch_tokens = batch_tokens
        self._config = config
        self.queued: deque[Job] = deque()
        self._reset_batch()

    @property
    def is_idle(self) -> bool:
        return not self.queued and not self.running

    def run_iteration(self) -> None:
        """Drop cancelled jobs, admit those that fit, and extend each running reply by at least one token."""
        try:
            self.queued = deque(job for job in self.queued if not job.is_cancelled)
            self._remove_jobs([job for job in self.running if job.is_cancelled])
            self._admit_jobs()
            if self.running:
                self.batch.step()
                self._publish_updates()
        except Exception as error:
            self._recover_from_error(error)

    def _reset_batch(self) -> None:
        self.batch = ReplyBatch(
            self._context,
            self._batch_tokens + 2 * MAX_DRAFT_TOKENS,
            {edit.layer for edit in self._edits},
            {layer for edit in self._edits if edit.gate for layer in edit.gate.layers},
            draft_model=DRAFT_MODELS.get(self._context.model),
            cache=SequenceCache(self._config.max_cached_sequences, self._batch_tokens),
        )
        self.running: list[Job] = []
        self._rows: dict[Job, BatchRow] = {}

    def _admit_jobs(self) -> None:
        admitted = []
        while self.queued and self._can_admit(self.queued[0]):
            admitted.append(job := self.queued.popleft())
            self.running.append(job)
        if not admitted:
            return
        for job, row in zip(admitted, self.batch.add([_build_resumed_request(job) for job in admitted]), strict=True):
            self._rows[job], job.decision, job.steered = row, row.decision, row.steered
        self._publish_updates()

    def _can_admit(self, job: Job) -> bool:
        return not self.running or (
            not job.is_isolated
            and not self.running[0].is_isolated
            and len(self.running) < self._config.max_batch_size
            and job.reserved_token_count <= self._get_unreserved_token_count()
        )

    def _get_unreserved_token_count(self) -> int:
        return self._batch_tokens - sum(job.reserved_token_count for job in self.running)

    def _publish_updates(self) -> None:
        finished = []
        for job, row in self._rows.items():
            job.detokenizer.append_tokens(row.generation.tokens[len(job.detokenizer.tokens) :])
            finish_reason = _get_finish_reason(job, row)
            if (text := job.detokenizer.read_text(is_final=finish_reason is not None)) or finish_reason:
                job.publish_update(Update(text, finish_reason))
            if finish_reason:
                finished.append(job)
        self._remove_jobs(finished)

    def _remove_jobs(self, jobs: list[Job]) -> None:
        if not jobs:
            return
        rows = [self._rows.pop(job) for job in jobs]
        self.running = [job for job in self.running if job not in jobs]
        self.batch.remove(rows)

    def _recover_from_error(self, error: Exception) -> None:
        """Discard the batch, whose slots may be partly written. Its jobs rerun alone, to find the one that fails."""
        jobs = self.running
        self._reset_batch()
        if len(jobs) == 1:
            jobs[0].publish_update(convert_exception(error))
            return
        for job in reversed(jobs):
            job.is_isolated = True
            self.queued.appendleft(job)


def _get_finish_reason(job: Job, row: BatchRow) -> FinishReason | None:
    if job.detokenizer.is_stopped or row.generation.ended:
        return "stop"
    if job.stops_at_handoff and row.generation.handoff is None:
        return "handoff"
    return "length" if row.generation.is_finished else None


def _build_resumed_request(job: Job) -> EncodedRequest:
    """After a failed batch, force the tokens that the client has already received."""
    if not (published := [*job.detokenizer.tokens]):
        return job.request

    def select_token(logits: Tensor, generated: list[int]) -> int:
        if len(generated) < len(published):
            return published[len(generated)]
        return job.request.select_token(logits, generated) if job.request.select_token else int(logits.argmax())

    return replace(job.request, select_token=select_token)
