"""Exceptions of the public API. All are subclasses of YesmanError."""

from yesman_engine.errors import (
    CalibrationError,
    DownloadError,
    InputError,
    UnsupportedError,
    WrongModelError,
    YesmanError,
)

__all__ = [
    "CalibrationError",
    "DownloadError",
    "InputError",
    "NotCalibratedError",
    "SelectiveUnavailableError",
    "UnsupportedError",
    "VectorFileError",
    "WrongModelError",
    "YesmanError",
]


class VectorFileError(InputError):
    """A file that is not a usable yesman vector."""


class NotCalibratedError(YesmanError):
    """No vector exists for this model, and calibration is disabled."""


class SelectiveUnavailableError(YesmanError):
    """The vector has no gate, or selective steering did not outperform the unsteered model in validation."""
