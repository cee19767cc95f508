"""Parses and validates the body of a chat completion request."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from yesman.server.errors import ApiError

MAX_STRENGTH = 100.0
# Parameters that are not implemented, with the values at which they have no effect.
_NEUTRAL_VALUES: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "parallel_tool_calls": (False, True),
    "store": (False,),
}
_IGNORED_PARAMETERS = ("user", "metadata", "safety_identifier", "prompt_cache_key")  # they never affect a reply


class _StrictModel(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class SteeringOptions(_StrictModel):
    """The request's `yesman` object."""

    model_config = ConfigDict(extra="forbid")

    mode: Literal["selective", "constant", "off"] = "selective"
    strength: float | None = Field(default=None, ge=-MAX_STRENGTH, le=MAX_STRENGTH)
    threshold: float | None = Field(default=None, ge=0, le=1)


class Message(_StrictModel):
    """A chat message, with its text parts joined."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: list[Any] | None = None

    @field_validator("content", mode="before")
    @classmethod
    def join_text_parts(cls, content: Any) -> Any:
        if not isinstance(content, list):
            return "" if content is None else content
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise ValueError("only parts of type 'text' are supported")
        return "".join(part["text"] for part in content)


class StreamOptions(_StrictModel):
    include_usage: bool | None = None


class ChatRequest(_StrictModel):
    """The parameters that the local model implements. None selects the model's default."""

    messages: list[Message] = Field(min_length=1)
    model: str = ""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_k: int | None = Field(default=None, ge=-1)
    min_p: float | None = Field(default=None, ge=0, le=1)
    repetition_penalty: float | None = Field(default=None, ge=0.1, le=10)
    seed: int | None = None
    stop: list[Annotated[str, Field(min_length=1, max_length=256)]] = Field([], max_length=16)
    yesman: SteeringOptions = SteeringOptions()

    @field_validator("stop", mode="before")
    @classmethod
    def wrap_single_stop(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @property
    def token_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens


def parse_json_object(content: bytes) -> dict[str, Any]:
    """Decode a request body, or raise ApiError if it is not a JSON object."""
    try:
        body = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"The request body is not valid JSON: {error}.") from error
    if not isinstance(body, dict):
        raise ApiError(400, f"The request body must be a JSON object, got {type(body).__name__}.")
    return body


def parse_chat_request(body: dict[str, Any]) -> ChatRequest:
    """Validate the parameters of `ChatRequest`, or raise ApiError. Null values and other parameters are ignored."""
    return _validate_model(ChatRequest, {name: value for name, value in body.items() if value is not None})


def parse_steering_options(body: dict[str, Any]) -> SteeringOptions:
    """Validate only the `yesman` object, or raise ApiError."""
    value = body.get("yesman")
    options = _validate_model(SteeringOptions, {} if value is None else value, "yesman")
    if options.mode == "constant" and options.strength is None:
        message = "yesman.strength is required with mode 'constant' (the published value is -3), got null."
        raise ApiError(400, message, "yesman.strength")
    if options.mode == "constant" and options.threshold is not None:
        message = f"yesman.threshold must be null with mode 'constant', got {options.threshold}."
        raise ApiError(400, message, "yesman.threshold")
    return options


def is_neutral_value(name: str, value: Any) -> bool:
    """Whether the parameter `name` has no effect at `value`."""
    return value is None or name in _IGNORED_PARAMETERS or value in _NEUTRAL_VALUES.get(name, ())


def reject_unsupported_parameters(body: dict[str, Any], request: ChatRequest) -> None:
    """Raise ApiError for the first parameter that the local model would have to ignore."""
    for name, value in body.items():
        if name not in ChatRequest.model_fields and not is_neutral_value(name, value):
            raise ApiError(400, f"{name} is not supported, got {value!r:.60}.", name, "unsupported_parameter")
    for index, message in enumerate(request.messages):
        if message.tool_calls:
            name = f"messages.{index}.tool_calls"
            raise ApiError(400, f"{name} is supported only with --upstream.", name, "unsupported_parameter")


def _validate_model[Model: BaseModel](model: type[Model], value: Any, *path: str) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        detail = error.errors()[0]
        name = ".".join(map(str, (*path, *detail["loc"]))) or "body"
        reason = f"{detail['msg'].removeprefix('Value error, ')}, got {detail['input']!r:.60}"
        message = f"{name} is required." if detail["type"] == "missing" else f"{name} is invalid: {reason}."
        raise ApiError(400, message, name) from error
