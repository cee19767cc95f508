"""Errors in OpenAI's response format."""

import logging
import traceback
from typing import Any

from yesman.errors import YesmanError

logger = logging.getLogger("yesman")


class ApiError(YesmanError):
    """An error for the client. `param` names the request parameter that caused it."""

    def __init__(self, status_code: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.param = param
        self.code = code

    def to_body(self) -> dict[str, Any]:
        """Return the JSON body of the error response."""
        client_error_type = "rate_limit_error" if self.status_code == 429 else "invalid_request_error"
        error_type = "server_error" if self.status_code >= 500 else client_error_type
        return {"error": {"message": str(self), "type": error_type, "param": self.param, "code": self.code}}


def convert_exception(error: Exception) -> ApiError:
    """Return the client's error for `error`. An unexpected one is logged without its message (it may quote text)."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, YesmanError):
        return ApiError(400, str(error))
    name = type(error).__name__
    logger.error("A request failed with %s:\n%s", name, "".join(traceback.format_tb(error.__traceback__)))
    return ApiError(500, f"The request failed with {name}. The server's log has the traceback.", code="internal_error")
