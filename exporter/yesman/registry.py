"""Resolves the vector for a model, from the bundled vectors and the cache or from an explicit source."""

from collections.abc import Sequence
from functools import cached_property

from yesman import cache
from yesman.cache import CalibrationFailure, CalibrationResult
from yesman.errors import CalibrationError, InputError, NotCalibratedError, WrongModelError
from yesman.formats.safetensors import read_vector
from yesman.paths import BUNDLED_NAME, BUNDLED_VECTORS_DIRECTORY
from yesman_engine.model.context import ModelContext
from yesman_engine.model.fingerprint import Fingerprint
from yesman_engine.progress import Progress
from yesman_engine.vector import Vector


class DefaultRegistry:
    """Resolves to a bundled vector, then to a cached one, then to a new calibration."""

    def __init__(self, allow_calibration: bool) -> None:
        self._allow_calibration = allow_calibration

    @cached_property
    def vectors(self) -> list[Vector]:
        """The bundled vectors."""
        return [read_vector(path) for path in sorted(BUNDLED_VECTORS_DIRECTORY.glob("*.safetensors"))]

    def resolve_vector(self, context: ModelContext, needs_gate: bool) -> Vector:
        """Return the vector for `context`, calibrating on a cache miss if that is allowed.

        Args:
            context: The model to resolve a vector for.
            needs_gate: Whether a stored vector without a gate counts as a cache miss.

        Returns:
            The vector. It lacks a gate despite `needs_gate` if calibration failed or is disabled.

        Raises:
            CalibrationError: No vector is stored and calibration failed, now or in a cached run.
            NotCalibratedError: No vector is stored and calibration is disabled.
        """
        stored = self._find_stored_vector(context.fingerprint, needs_gate)
        if stored and _is_sufficient(stored, needs_gate):
            return _migrate(context, stored, None, self._allow_calibration) if needs_gate else stored
        result: CalibrationResult | None = cache.find_failure(context.fingerprint)
        if result is None and self._allow_calibration:
            result = _calibrate_and_cache(context, progress=None, force=False)
        if isinstance(result, Vector):
            return result
        if stored:  # a vector without a gate still supports `read` and constant mode
            return stored
        if result:
            raise _build_calibration_error(context, result)
        name = context.model_name
        raise NotCalibratedError(f"No vector exists for {name}. Run `yesman calibrate --model {name}` first.")

    def calibrate(self, context: ModelContext, progress: Progress | None, force: bool) -> Vector:
        """Return the vector for `context`, calibrating on a cache miss or `force` whatever `allow_calibration` is."""
        failure = None
        if not force:
            stored = self._find_stored_vector(context.fingerprint, needs_gate=True)
            failure = cache.find_failure(context.fingerprint)
            if stored and (_is_sufficient(stored, needs_gate=True) or failure):
                return _migrate(context, stored, progress, allow_fitting=True)
        result = failure or _calibrate_and_cache(context, progress, force)
        if isinstance(result, CalibrationFailure):
            raise _build_calibration_error(context, result)
        return result

    def _find_stored_vector(self, fingerprint: Fingerprint, needs_gate: bool) -> Vector | None:
        """Return the first sufficient vector of (bundled, cached), otherwise the first that exists."""
        bundled = next((vector for vector in self.vectors if vector.fingerprint.matches(fingerprint)), None)
        if bundled and _is_sufficient(bundled, needs_gate):
            return bundled
        cached = cache.find_vector(fingerprint)
        if cached and _is_sufficient(cached, needs_gate):
            return cached
        return bundled or cached


class StaticRegistry:
    """Resolves to one of the vectors of a file, directory or Hub repo, and never fits a direction."""

    def __init__(
        self, source: str, vectors: Sequence[Vector], allow_other_weights: bool, allow_migration: bool = True
    ) -> None:
        self.vectors = list(vectors)
        self._source = source
        self._allow_other_weights = allow_other_weights
        self._allow_migration = allow_migration

    def resolve_vector(self, context: ModelContext, needs_gate: bool) -> Vector:
        """Return the vector whose fingerprint matches `context`.

        Args:
            context: The model to resolve a vector for.
            needs_gate: Whether a version 1 vector is migrated. A vector with a gate is always preferred.

        Returns:
            The matching vector or, with `allow_other_weights`, the only vector of the model's shape.

        Raises:
            WrongModelError: No vector matches, or the choice among other weights is ambiguous.
        """
        vector = self._select_vector(context)
        return _migrate(context, vector, None, self._allow_migration) if needs_gate else vector

    def _select_vector(self, context: ModelContext) -> Vector:
        shape = (context.view.num_layers, context.view.hidden_size)
        candidates = [vector for vector in self.vectors if vector.directions.shape == shape]
        if matches := [vector for vector in candidates if vector.fingerprint.matches(context.fingerprint)]:
            return max(matches, key=cache.rank_gate)
        if not candidates:
            available = ", ".join(
                f"{vector.model} ({_format_shape(vector.directions.shape)})" for vector in self.vectors
            )
            raise WrongModelError(f"{self._source} is for {available}, but this model has {_format_shape(shape)}.")
        names = ", ".join(vector.model for vector in candidates)
        if not self._allow_other_weights:
            raise WrongModelError(
                f"{self._source} was fitted on {names}, and this model has other weights, adapters or another chat "
                f"template. Pass allow_other_weights=True to use it anyway, or load {BUNDLED_NAME!r} to calibrate."
            )
        if len(candidates) > 1:
            raise WrongModelError(
                f"{self._source} contains several vectors of this shape ({names}). Pass one file as source."
            )
        return candidates[0]

    def calibrate(self, context: ModelContext, progress: Progress | None, force: bool) -> Vector:
        """Return the resolved vector. `force=True` raises InputError."""
        if force:
            raise InputError(
                f"force=True is invalid: source {self._source} cannot be calibrated again. "
                f"Load {BUNDLED_NAME!r} to calibrate."
            )
        return _migrate(context, self._select_vector(context), progress, allow_fitting=True)


type Registry = DefaultRegistry | StaticRegistry


def _is_sufficient(vector: Vector, needs_gate: bool) -> bool:
    """A gate that failed validation counts, because another calibration would produce the same one."""
    return vector.selective is not None or vector.retired_gate is not None or not needs_gate


def _migrate(context: ModelContext, vector: Vector, progress: Progress | None, allow_fitting: bool) -> Vector:
    """Return `vector` with a version 1 gate replaced by a current one, which is fitted once and cached."""
    if vector.selective or vector.retired_gate is None:
        return vector
    if (migrated := cache.find_migration(context.fingerprint, vector)) or not allow_fitting:
        return migrated or vector
    with cache.acquire_lock(context.fingerprint):
        if (migrated := cache.find_migration(context.fingerprint, vector)) is None:
            from yesman.calibration import run_migration

            migrated = run_migration(context, vector, progress)
            cache.store_migration(context.fingerprint, vector, migrated)
        return migrated


def _calibrate_and_cache(context: ModelContext, progress: Progress | None, force: bool) -> CalibrationResult:
    fingerprint = context.fingerprint
    with cache.acquire_lock(fingerprint):
        if not force:  # another process may have stored a result while this one waited for the lock
            if (vector := cache.find_vector(fingerprint)) and vector.selective:
                return vector
            if failure := cache.find_failure(fingerprint):
                return failure
        from yesman.calibration import run_calibration

        result = run_calibration(context, progress)
        cache.store_result(fingerprint, result)
        return result


def _build_calibration_error(context: ModelContext, failure: CalibrationFailure) -> CalibrationError:
    return CalibrationError(
        f"Calibration found no usable direction in {context.model_name}: {failure.reason}. "
        "This result is cached; `yesman calibrate --force` retries."
    )


def _format_shape(shape: Sequence[int]) -> str:
    return f"{shape[0]} layers with hidden size {shape[1]}"
