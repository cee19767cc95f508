"""On-disk cache of calibrated vectors and calibration failures, keyed by checkpoint fingerprint."""

import hashlib
import json
import logging
import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import safetensors.torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from yesman.errors import CalibrationError, VectorFileError
from yesman.formats.safetensors import read_vector, serialize_vector
from yesman.paths import get_cache_directory
from yesman_engine.io import write_atomically
from yesman_engine.model.fingerprint import Fingerprint
from yesman_engine.vector import Vector

logger = logging.getLogger("yesman")


@dataclass(frozen=True)
class CalibrationFailure:
    """The result of a calibration in which no direction passed validation."""

    reason: str


type CalibrationResult = Vector | CalibrationFailure

# Per-process fallback for results that could not be written, keyed by their intended path.
_unsaved_results: dict[Path, tuple[Fingerprint, CalibrationResult]] = {}


def find_vector(fingerprint: Fingerprint) -> Vector | None:
    """Return the newest cached vector for `fingerprint`, preferring one with a gate. Corrupt entries are skipped."""
    candidates = [(result, math.inf) for result in _get_unsaved_results(fingerprint) if isinstance(result, Vector)]
    for path in get_cache_directory().glob(f"{fingerprint.digest}-*.safetensors"):
        with suppress(VectorFileError, OSError):
            if (vector := read_vector(path)).fingerprint.matches(fingerprint):
                candidates.append((vector, path.stat().st_mtime))
    return max(candidates, key=lambda pair: (rank_gate(pair[0]), pair[1]))[0] if candidates else None


def rank_gate(vector: Vector) -> int:
    """Return 2 for a vector with a current gate, 1 for one with only a version 1 gate, and 0 without a gate."""
    return 2 if vector.selective else 1 if vector.retired_gate else 0


def find_failure(fingerprint: Fingerprint) -> CalibrationFailure | None:
    """Return the cached failure for `fingerprint`. Corrupt entries and those of other releases are skipped."""
    for result in _get_unsaved_results(fingerprint):
        if isinstance(result, CalibrationFailure):
            return result
    for path in get_cache_directory().glob(f"{fingerprint.digest}-*.failed"):
        with suppress(SafetensorError, OSError, KeyError, TypeError, ValueError), safe_open(path, "pt") as file:
            stored_fingerprint = Fingerprint(
                fingerprint.digest, file.get_tensor("fingerprint").float(), json.loads(file.metadata()["config"])
            )
            # Another release may calibrate the same checkpoint successfully.
            if stored_fingerprint.matches(fingerprint) and file.metadata()["version"] == version("yesman-direction"):
                return CalibrationFailure(file.metadata()["reason"])
    return None


def store_result(fingerprint: Fingerprint, result: CalibrationResult) -> None:
    """Cache `result` under `fingerprint`, in memory if the cache directory is not writable."""
    if isinstance(result, Vector):
        # One file per protocol, so that a vector without a gate never replaces a vector that has one.
        file_name = f"{fingerprint.name}-{result.provenance['protocol']}.safetensors"
        content = serialize_vector(result)
    else:
        file_name = f"{fingerprint.name}.failed"
        metadata = {
            "reason": result.reason,
            "version": version("yesman-direction"),
            "config": json.dumps(fingerprint.config),
        }
        content = safetensors.torch.save({"fingerprint": fingerprint.samples}, metadata)
    _write_entry(get_cache_directory() / file_name, content, fingerprint, result)


def find_migration(fingerprint: Fingerprint, original: Vector) -> Vector | None:
    """Return the migrated copy of the version 1 vector `original`, for the model with `fingerprint`."""
    path = _get_migration_path(fingerprint, original)
    if isinstance(unsaved := _unsaved_results.get(path, (None, None))[1], Vector):
        return unsaved
    with suppress(VectorFileError):
        return read_vector(path)
    return None


def store_migration(fingerprint: Fingerprint, original: Vector, migrated: Vector) -> None:
    """Cache a migrated copy. It is kept apart from calibrations, so it never becomes the model's default vector."""
    _write_entry(_get_migration_path(fingerprint, original), serialize_vector(migrated), fingerprint, migrated)


@contextmanager
def open_checkpoint_directory(fingerprint: Fingerprint, job: str = "calibration") -> Iterator[Path | None]:
    """Yield a directory for the finished batches of `job`, or None if the cache is not writable.

    It is deleted once the job has a result, and kept after an interruption, so that the next run resumes.
    """
    # A batch's own key covers neither the model's config nor the recall prompts, which can change with a release.
    digest = _compute_digest([job, fingerprint.config, version("yesman-direction")])
    directory = get_cache_directory() / "stages" / f"{fingerprint.name}-{digest}"
    try:
        write_atomically(directory / "writable", b"")
    except OSError:
        yield None
        return
    try:
        yield directory
    except CalibrationError:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    shutil.rmtree(directory, ignore_errors=True)


def _get_migration_path(fingerprint: Fingerprint, original: Vector) -> Path:
    """The key covers every field that the migrated copy inherits, so that two files never share an entry."""
    centres_digest = hashlib.sha256(original.centres.numpy().tobytes()).hexdigest()
    fields = ("model", "model_type", "layer", "readout", "contrast", "constant", "scores", "provenance")
    digest = _compute_digest([centres_digest, original.fingerprint.name, *(getattr(original, name) for name in fields)])
    return get_cache_directory() / "migrated" / f"{fingerprint.name}-{digest}.safetensors"


def _compute_digest(values: list[object]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=vars).encode()).hexdigest()[:16]


def _write_entry(path: Path, content: bytes, fingerprint: Fingerprint, result: CalibrationResult) -> None:
    try:
        write_atomically(path, content)
    except OSError as error:
        logger.warning(
            "Cannot write to the cache (%s), so the result stays in memory. Set YESMAN_CACHE to a writable directory.",
            error,
        )
        _unsaved_results[path] = (fingerprint, result)


@contextmanager
def acquire_lock(fingerprint: Fingerprint) -> Iterator[None]:
    """Hold the inter-process calibration lock of a checkpoint. The OS releases it if the process terminates."""
    with ExitStack() as stack:
        with suppress(OSError):  # a read-only cache has no writers to serialize
            lock = FileLock(get_cache_directory() / f"{fingerprint.digest}.lock")
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except Timeout:
                logger.warning("Waiting for another calibration of this model to finish.")
                stack.enter_context(lock.acquire())
        yield


def _get_unsaved_results(fingerprint: Fingerprint) -> list[CalibrationResult]:
    directory = get_cache_directory()
    return [
        result
        for path, (stored_fingerprint, result) in _unsaved_results.items()
        if path.parent == directory and stored_fingerprint.matches(fingerprint)
    ]
