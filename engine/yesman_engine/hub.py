"""Hub repo id validation and error reporting. The Hub client reports most failures as connection errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from yesman_engine.errors import DownloadError, YesmanError

NO_TOKEN_MESSAGE = "you have no token: run `hf auth login` or set HF_TOKEN"
_MAX_SERVER_MESSAGE_CHARACTERS = 500
_STATUS_DESCRIPTIONS = {
    401: "your token is missing or invalid",
    403: "access is forbidden: your token lacks the permission, or a proxy blocks the Hub",
    409: "it conflicts with a repo or a commit that exists",
    412: "the repo changed in the meantime: try again",
    429: "too many requests",
}


def is_valid_repo_id(text: str) -> bool:
    """Check the syntax of a repo id, without a request.

    Args:
        text: The candidate id.

    Returns:
        Whether `text` is a valid Hub id of the form `owner/name`.
    """
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(text)
    except HFValidationError:
        return False
    # validate_repo_id also accepts a missing owner, an owner of any length, non-ASCII letters and a final newline.
    owner, separator, _ = text.partition("/")
    return bool(separator) and len(owner) <= 96 and text.isascii() and text.isprintable()


@contextmanager
def wrap_hub_errors(action: str, *, error_types: tuple[type[Exception], ...] = (Exception,)) -> Iterator[None]:
    """Convert the Hub client's errors to `DownloadError`. A `YesmanError` propagates unchanged.

    Args:
        action: The verb phrase in the message "Could not {action}: {reason}."
        error_types: The errors to convert. The default is broad because the client raises its own errors, its HTTP
            library's, ValueError and RuntimeError, with no common base class.

    Raises:
        DownloadError: If the block raises one of `error_types`.
    """
    try:
        yield
    except YesmanError:
        raise
    except error_types as error:
        raise DownloadError(f"Could not {action}: {describe_hub_error(error)}.") from error


def describe_hub_error(error: BaseException) -> str:
    """Find the root cause of a failed Hub request in an exception chain.

    Args:
        error: The exception that the Hub client or transformers raised.

    Returns:
        The cause as one clause, without a final period.
    """
    from huggingface_hub import errors, is_offline_mode

    chain = _get_exception_chain(error)
    reasons = {
        errors.HFValidationError: "it is neither a path that exists nor a valid Hub id",
        errors.GatedRepoError: "the repo is gated: accept its terms on the Hub and run `hf auth login`",
        errors.RevisionNotFoundError: "the repo has no such revision",
        errors.LocalTokenNotFoundError: NO_TOKEN_MESSAGE,
    }
    for error_type, reason in reasons.items():
        if any(isinstance(cause, error_type) for cause in chain):
            return reason
    for cause in chain:
        if isinstance(cause, errors.RepositoryNotFoundError):  # the response is the same for missing and private repos
            sent_token = "authorization" in cause.response.request.headers
            token_problem = "your token cannot see it" if sent_token else NO_TOKEN_MESSAGE
            return f"no such repo exists, or it is private and {token_problem}"
    if (response_error := _find_response_error(chain)) is not None:
        return _describe_response(response_error)
    if is_offline_mode():
        return "offline mode is on (HF_HUB_OFFLINE) and it is not in the cache"
    if _has_connection_error(chain):
        return f"the Hub could not be reached ({type(chain[-1]).__name__})"
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


def is_hub_outage(error: BaseException) -> bool:
    """Check whether a failure is independent of the repo, so that a cached copy may be used.

    Args:
        error: The exception that the Hub client raised.

    Returns:
        True for status 429, a 5xx status, a connection error or offline mode.
    """
    chain = _get_exception_chain(error)
    if (response_error := _find_response_error(chain)) is None:
        return _has_connection_error(chain)
    status = response_error.response.status_code
    return status == 429 or status >= 500


def _get_exception_chain(error: BaseException) -> list[BaseException]:
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__ or cause.__context__
    return chain


def _find_response_error(chain: list[BaseException]) -> Any:
    """The first exception that has an HTTP response, or None."""
    return next((cause for cause in chain if hasattr(getattr(cause, "response", None), "status_code")), None)


def _describe_response(error: Any) -> str:
    """The status, its usual meaning, the server's own message and the retry time."""
    status, headers = error.response.status_code, error.response.headers
    server_message = _format_server_text(getattr(error, "server_message", None) or "")
    text = f"the Hub answered {status}"
    is_quota_error = status == 403 and re.search(r"storage|quota|limit", server_message, re.IGNORECASE)
    if status in _STATUS_DESCRIPTIONS and not is_quota_error:
        text += f" ({_STATUS_DESCRIPTIONS[status]})"
    if server_message:
        text += f": {server_message}"
    reset_time = re.search(r"\bt=(\d+)", headers.get("RateLimit", "")) if status == 429 else None
    if retry_after := _format_server_text(headers.get("Retry-After") or (reset_time[1] if reset_time else "")):
        text += f"; retry in {retry_after} seconds" if retry_after.isdecimal() else f"; retry after {retry_after}"
    return text


def _format_server_text(text: str) -> str:
    """One line of bounded length, without control characters."""
    printable = "".join(char if char.isprintable() else " " for char in text[:_MAX_SERVER_MESSAGE_CHARACTERS])
    return " ".join(printable.split()).rstrip(".")


def _has_connection_error(chain: list[BaseException]) -> bool:
    """Includes offline mode, for which the client raises a ConnectionError."""
    return any(type(cause).__module__.startswith("http") or isinstance(cause, ConnectionError) for cause in chain)
