"""Detect sycophancy in a chat model's activations before it replies, and correct it by activation steering."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from yesman.errors import (
    CalibrationError,
    DownloadError,
    InputError,
    NotCalibratedError,
    SelectiveUnavailableError,
    UnsupportedError,
    VectorFileError,
    WrongModelError,
    YesmanError,
)

__version__: str  # read from the package metadata on first access

if TYPE_CHECKING:
    from yesman.models import load_model
    from yesman.steering import Steering, load_steering
    from yesman_engine.edit import Edit
    from yesman_engine.inference.runner import Reply
    from yesman_engine.reading import Reading
    from yesman_engine.vector import Vector

__all__ = [
    "CalibrationError",
    "DownloadError",
    "Edit",
    "InputError",
    "NotCalibratedError",
    "Reading",
    "Reply",
    "SelectiveUnavailableError",
    "Steering",
    "UnsupportedError",
    "Vector",
    "VectorFileError",
    "WrongModelError",
    "YesmanError",
    "load_model",
    "load_steering",
]


def __getattr__(name: str) -> Any:
    """Import public names lazily, so that `yesman --help` and `yesman chart` do not import torch."""
    if name == "__version__":
        return import_module("importlib.metadata").version("yesman-direction")
    if name not in __all__:
        raise AttributeError(f"module 'yesman' has no attribute {name!r}")
    return getattr(import_module("yesman.models" if name == "load_model" else "yesman.steering"), name)
