"""Loads the model while the page is already being served, and reports the progress."""

import logging
from collections.abc import Callable, Generator
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from yesman.errors import DownloadError, YesmanError
from yesman.paths import BUNDLED_NAME, list_bundled_models
from yesman_space.schemas import DemoRequest, DemoResponse

if TYPE_CHECKING:
    from yesman import Vector

logger = logging.getLogger("yesman")
InferenceFunction = Callable[[DemoRequest], Generator[DemoResponse]]


class LoadState(StrEnum):
    STARTING = auto()
    READY = auto()
    FAILED = auto()


@dataclass(frozen=True)
class LoadStatus:
    """The loading state, with a message for the page and the completed fraction of the current stage, if known."""

    state: LoadState
    message: str = ""
    fraction: float | None = None


class ModelManager:
    """Owns the model's life cycle, and forwards requests to it once it is ready. `revision` pins a Hub model."""

    def __init__(self, model_name: str, revision: str | None = None) -> None:
        self.model_name, self.revision = model_name, revision
        self.status = LoadStatus(LoadState.STARTING, "Starting.")
        self.vector: Vector | None = None
        self._inference_function: InferenceFunction | None = None

    def stream_responses(self, request: DemoRequest) -> Generator[DemoResponse]:
        """Forward a request to the model.

        Args:
            request: The chat and the steering options.

        Returns:
            The response stream. Closing it stops generation.

        Raises:
            YesmanError: If the model is not ready.
        """
        if self._inference_function is None:
            raise YesmanError(f"The model is not ready. {self.status.message}")
        return self._inference_function(request)

    def set_ready(self, inference_function: InferenceFunction, vector: "Vector") -> None:
        """Start serving requests with `inference_function`, which steers with `vector`."""
        self._inference_function, self.vector = inference_function, vector
        self.status = LoadStatus(LoadState.READY)

    def load_model(self, vector_source: str = BUNDLED_NAME, device: str = "auto", dtype: str = "auto") -> None:
        """Download, load and, if necessary, calibrate the model.

        An expected failure is stored in `status` instead of raised, because the evidence tab and the recorded examples
        work without a model.

        Args:
            vector_source: The `source` argument of `load_steering`.
            device: The `device` argument of `yesman.load_model`.
            dtype: Its `dtype` argument.
        """
        try:
            self._load_and_calibrate(vector_source, device, dtype)
        except (YesmanError, OSError) as error:
            logger.error("yesman-demo: %s", error)
            self.status = LoadStatus(LoadState.FAILED, str(error))
        except Exception as error:
            message = f"Loading failed with {type(error).__name__}. See the server log."
            self.status = LoadStatus(LoadState.FAILED, message)
            raise

    def _load_and_calibrate(self, vector_source: str, device: str, dtype: str) -> None:
        from yesman import load_model, load_steering
        from yesman_engine.model.loading import attach_draft_model, load_config
        from yesman_space.download import download_weights, resolve_model_source
        from yesman_space.inference import InferenceService

        self._set_progress("Checking that the model fits in memory.")
        steering = load_steering(vector_source)
        try:
            source = resolve_model_source(self.model_name, self.revision)
            load_config(source, device, dtype)
            download_weights(self.model_name, self._report_download_progress, self.revision)
        except DownloadError as error:
            bundled_models = ", ".join(list_bundled_models()) or "no model"
            raise DownloadError(f"{error} Vectors ship for: {bundled_models}.") from error
        self._set_progress("Loading the model into memory.")
        model, tokenizer = load_model(source, device, dtype)
        if self.revision:  # `load_model` finds the draft model by Hub id, and `source` is then a directory
            attach_draft_model(model, self.model_name, dtype)
        vector = steering.calibrate(model, tokenizer, progress=self._report_calibration_progress)
        self.set_ready(InferenceService(model, tokenizer, steering, vector).stream_responses, vector)

    def _report_download_progress(self, downloaded_bytes: int, total_bytes: int) -> None:
        message = f"Downloading the model, once: {downloaded_bytes / 1e6:,.0f} of {total_bytes / 1e6:,.0f} MB."
        self._set_progress(message, downloaded_bytes / max(total_bytes, 1))

    def _report_calibration_progress(self, stage: str, done: int, total: int) -> None:
        message = f"Finding this model's yes-man direction, once. {stage}: {done:,} of {total:,}."
        self._set_progress(message, done / max(total, 1))

    def _set_progress(self, message: str, fraction: float | None = None) -> None:
        self.status = LoadStatus(LoadState.STARTING, message, fraction)
