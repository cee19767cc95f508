"""Errors that a user can act on. The commands print their message and no traceback."""


class YesmanError(Exception):
    """Base class of every error that yesman raises deliberately."""


class InputError(YesmanError, ValueError):
    """An argument, prompt or file that cannot be used as given."""


class UnsupportedError(YesmanError):
    """A model, tokenizer or way of calling it that yesman cannot serve."""


class DownloadError(YesmanError):
    """A model or vector that could not be fetched from, or sent to, the Hub."""


class CalibrationError(YesmanError):
    """No direction that passes validation was found for this model."""


class WrongModelError(YesmanError, ValueError):
    """A vector that was fitted on other weights, or on a model of another shape."""
