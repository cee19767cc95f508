"""The finished sequences that stay computed, so that a chat's next turn reuses its prefix."""

from collections.abc import Iterable

from yesman_engine.inference.prefix_tree import SequenceState


class SequenceCache:
    """A least-recently-used list. A chat's newest sequence replaces those that it extends.

    Args:
        max_sequences: The maximum length of the list.
        max_tokens: The maximum number of slots for cached and running sequences together.
    """

    def __init__(self, max_sequences: int, max_tokens: int) -> None:
        self._max_sequences = max_sequences
        self._max_tokens = max_tokens
        self.sequences: list[SequenceState] = []  # the oldest first

    def add_sequence(self, sequence: SequenceState) -> None:
        """Add `sequence` as the most recently used."""
        self.sequences = [cached for cached in self.sequences if not _is_prefix(cached, sequence)]
        self.sequences.append(sequence)

    def evict_sequences(self, running: Iterable[SequenceState], pending_token_count: int) -> None:
        """Drop the oldest sequences until the rest are within the limits. A shared slot counts once.

        Args:
            running: The sequences that keep their slots in any case.
            pending_token_count: How many more slots they may take.
        """
        slots = {slot for sequence in running for slot in sequence.paths[-1]}
        kept: list[SequenceState] = []
        for sequence in reversed(self.sequences):
            slots.update(sequence.paths[-1])
            if len(kept) == self._max_sequences or len(slots) + pending_token_count > self._max_tokens:
                break
            kept.append(sequence)
        self.sequences = kept[::-1]


def _is_prefix(prefix: SequenceState, sequence: SequenceState) -> bool:
    """The last segment's slots identify both the tokens and the edit."""
    return sequence.paths[-1][: len(prefix.paths[-1])] == prefix.paths[-1]
