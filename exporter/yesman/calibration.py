"""Runs a calibration. This is the library's only import of the study, and is itself imported only on a cache miss."""

import logging

from yesman import cache
from yesman.cache import CalibrationFailure, CalibrationResult
from yesman.errors import CalibrationError
from yesman.progress import ProgressBars
from yesman_engine.model.context import ModelContext
from yesman_engine.progress import Progress
from yesman_engine.vector import Vector
from yesman_study.fitting.calibrate import calibrate_vector

logger = logging.getLogger("yesman")


def run_calibration(context: ModelContext, progress: Progress | None) -> CalibrationResult:
    """Fit a vector for `context`, and return a failure as a value so that it can be cached."""
    logger.warning("Calibrating a vector for %s. This happens once, and takes minutes on a CPU.", context.model_name)
    try:
        with cache.open_checkpoint_directory(context.fingerprint) as directory:
            return calibrate_vector(context, progress or ProgressBars(), directory)
    except CalibrationError as error:
        return CalibrationFailure(str(error))


def run_migration(context: ModelContext, vector: Vector, progress: Progress | None) -> Vector:
    """Fit the parts of selective mode that the version 1 `vector` lacks."""
    logger.warning("Fitting a current gate for the version 1 vector of %s. This happens once.", context.model_name)
    with cache.open_checkpoint_directory(context.fingerprint) as directory:
        return calibrate_vector(context, progress or ProgressBars(), directory, base=vector)
