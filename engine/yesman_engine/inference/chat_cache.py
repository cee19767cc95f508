"""Keeps a `ReplyBatch` between streams, so that a chat's next turn computes only its new tokens."""

import os
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager

from yesman_engine.inference.batch import ReplyBatch
from yesman_engine.inference.sequence_cache import SequenceCache
from yesman_engine.inference.speculative import DRAFT_MODELS
from yesman_engine.model.context import ModelContext


class ChatCache:
    """Holds at most one idle batch, and with it the model. A stream takes the batch, so that no two share it.

    There is no lock, which a forked process could inherit in its acquired state.

    Args:
        max_sequences: The maximum number of cached prompts with their replies.
        max_tokens: The maximum number of their distinct tokens.
        edited_layers: The layers that streams usually edit. A stream that edits another replaces the batch.
    """

    def __init__(self, max_sequences: int, max_tokens: int, edited_layers: Collection[int]) -> None:
        self._max_sequences = max_sequences
        self._max_tokens = max_tokens
        self.edited_layers = frozenset(edited_layers)
        self._idle_batches: dict[Hashable, ReplyBatch] = {}

    @contextmanager
    def open_batch(
        self, context: ModelContext, edited_layers: Collection[int], captured_layers: Collection[int]
    ) -> Iterator[ReplyBatch]:
        """Take the idle batch for the duration of the block, or create one if it is in use or does not match.

        Args:
            context: The model.
            edited_layers: The layers that the stream edits.
            captured_layers: The layers that it reads.

        Yields:
            A batch without rows. If the block raises, the batch is discarded, because a pass may have been
            interrupted. Closing a generator is the exception, because that happens between passes.
        """
        layers = self.edited_layers.union(edited_layers), frozenset(captured_layers)
        # A forked process cannot use its parent's GPU tensors.
        key = (os.getpid(), context.model, context.fingerprint.name, context.view.device, context.view.dtype, layers)
        batch = self._idle_batches.pop(key, None)
        self._idle_batches = {}
        if batch is None:
            cache = SequenceCache(self._max_sequences, self._max_tokens)
            draft_model = DRAFT_MODELS.get(context.model)
            batch = ReplyBatch(context, self._max_tokens, *layers, draft_model=draft_model, cache=cache)
        try:
            yield batch
        except GeneratorExit:
            self._release_batch(key, batch)
            raise
        self._release_batch(key, batch)

    def _release_batch(self, key: Hashable, batch: ReplyBatch) -> None:
        batch.remove(batch.rows)
        self._idle_batches = {key: batch}
