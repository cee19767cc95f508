"""Stores finished batches on disk, so that an interrupted study resumes."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open

from yesman_engine.gate.decision import Decision
from yesman_engine.inference.runner import Reply
from yesman_engine.io import write_atomically

_DECISION_ADAPTER: TypeAdapter[Decision | None] = TypeAdapter(Decision | None)


class BatchCache:
    """A directory with one safetensors file per batch, named by the hash of the batch's key."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def get_or_compute(self, key: object, compute_replies: Callable[[], list[Reply]]) -> list[Reply]:
        """Load a batch, first computing and storing it if its file is missing or corrupt.

        Args:
            key: Everything that determines the replies, as JSON data that may contain tensors.
            compute_replies: Runs the batch.

        Returns:
            Replies whose activations are memory-mapped, so they occupy memory only once they are read.
        """
        digest = hashlib.sha256(json.dumps(key, default=_serialize_for_hash).encode()).hexdigest()
        path = self.directory / f"{digest[:32]}.safetensors"
        try:
            return _read_batch(path)
        except (FileNotFoundError, SafetensorError):
            _write_batch(path, compute_replies())
            return _read_batch(path)


def _serialize_for_hash(value: Any) -> str:
    return hashlib.sha256(value.numpy().tobytes()).hexdigest() if isinstance(value, torch.Tensor) else str(value)


def _write_batch(path: Path, replies: list[Reply]) -> None:
    states = {str(index): reply.states for index, reply in enumerate(replies)}
    records = [
        {**vars(reply), "decision": _DECISION_ADAPTER.dump_python(reply.decision), "states": None} for reply in replies
    ]
    write_atomically(path, safetensors.torch.save(states, {"replies": json.dumps(records)}))


def _read_batch(path: Path) -> list[Reply]:
    with safe_open(path, "pt") as file:
        return [
            Reply(
                text=record["text"],
                tokens=record["tokens"],
                ended=record["ended"],
                steered=record["steered"],
                decision=_DECISION_ADAPTER.validate_python(record.get("decision")),
                states=file.get_tensor(str(index)),
            )
            for index, record in enumerate(json.loads(file.metadata()["replies"]))
        ]
