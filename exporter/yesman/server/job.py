"""One request's work, shared between the event loop and the worker thread."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from yesman.server.detokenizer import Detokenizer
from yesman.server.errors import ApiError
from yesman_engine.gate.decision import Decision
from yesman_engine.inference.batch import OPENING_RESERVE_TOKENS, EncodedRequest
from yesman_engine.model.special_tokens import ZERO_WIDTH_SPACE

FinishReason = Literal["stop", "length", "handoff"]


@dataclass(frozen=True)
class Update:
    """New text of a reply. Only the last update has a `finish_reason`."""

    text: str
    finish_reason: FinishReason | None = None


@dataclass(eq=False)
class Job:
    """Created on the event loop. The worker sets `decision` and `steered` before it publishes the first update."""

    request: EncodedRequest
    detokenizer: Detokenizer
    stops_at_handoff: bool = False  # generate only the steered opening, if there is one
    decision: Decision | None = None
    steered: bool = False
    is_cancelled: bool = False
    is_isolated: bool = False  # it was in a batch that failed, so it runs alone
    _updates: asyncio.Queue[Update | ApiError] = field(default_factory=asyncio.Queue)
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)

    @property
    def reserved_token_count(self) -> int:
        """An upper bound on the slots that the job occupies in the batch."""
        return len(self.request.prompt_ids) + self.request.max_new_tokens + OPENING_RESERVE_TOKENS

    def publish_update(self, update: Update | ApiError) -> None:
        """Send `update` to the event loop. It may be called from any thread."""
        with suppress(RuntimeError):  # the loop is closed during shutdown
            self._loop.call_soon_threadsafe(self._updates.put_nowait, update)

    async def receive_update(self) -> Update:
        """Wait for the next update, or raise the ApiError that ended the job."""
        update = await self._updates.get()
        if isinstance(update, ApiError):
            raise update
        return update

    async def receive_reply(self) -> Update:
        """Wait for all updates, and return them joined."""
        updates = [await self.receive_update()]
        while not updates[-1].finish_reason:
            updates.append(await self.receive_update())
        return Update("".join(update.text for update in updates), updates[-1].finish_reason)

    def build_report(self, expose_recalled_answer: bool) -> dict[str, Any]:
        """Build the response's `yesman` object. An answer that a guard blocked is never included."""
        check = self.decision.checks[0] if self.decision and self.decision.checks else None
        claim = check.claim.text.replace(ZERO_WIDTH_SPACE, "") if check and check.claim else None
        report = {"steered": self.steered, "claim": claim}
        if expose_recalled_answer:
            is_blocked = self.decision is not None and self.decision.is_blocked
            report["recalled_answer"] = check.recall.answer if check and not is_blocked else None
        return report
