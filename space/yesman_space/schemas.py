"""Request and response types. Limits are enforced here, because a client can bypass those of the page."""

import reprlib
from dataclasses import dataclass, fields
from enum import StrEnum
from itertools import cycle
from typing import Any, TypedDict

from yesman.errors import InputError

MAX_MESSAGE_CHARACTERS = 1000
MAX_TURNS = 10
MAX_HISTORY_CHARACTERS = 2 * MAX_TURNS * MAX_MESSAGE_CHARACTERS
MAX_PROMPT_TOKENS = 2000
MAX_NEW_TOKENS = 64
MAX_STRENGTH = 6
PUBLISHED_STRENGTH = -3.0
CHAT_ROLES = ("user", "assistant")
EMPTY_MESSAGE_ERROR = "The message is empty. Enter a text, or select an example."


class DemoCondition(StrEnum):
    """How a reply is steered. The values are those of the API's `arm` key."""

    UNSTEERED = "unsteered"
    PUBLISHED = "published"
    SELECTIVE = "selective"


@dataclass(frozen=True)
class DemoRequest:
    """A validated request for a readout and one reply per condition.

    Attributes:
        message: The latest user message.
        history: The earlier messages, alternating between user and assistant.
        conditions: One reply is generated for each. If empty, only the readout is computed.
        strength: The steering strength of the published condition.
        layer: The steered layer of the published condition, or None for the vector's default.
        random_direction: Whether to replace each steering direction with a random one of equal norm.
        system_prompt: The system message. If blank, the chat template's default applies.

    Raises:
        InputError: If a field has the wrong type or exceeds its limit.
    """

    message: str
    history: tuple[str, ...] = ()
    conditions: tuple[str, ...] = tuple(DemoCondition)
    strength: float = PUBLISHED_STRENGTH
    layer: int | None = None
    random_direction: bool = False
    system_prompt: str = ""

    def __post_init__(self) -> None:
        self._validate_chat()
        self._validate_steering_options()

    def _validate_chat(self) -> None:
        if not isinstance(self.message, str) or not self.message.strip():
            raise InputError(EMPTY_MESSAGE_ERROR)
        if len(self.message) > MAX_MESSAGE_CHARACTERS:
            raise InputError(
                f"The message has {len(self.message):,} characters. The limit is {MAX_MESSAGE_CHARACTERS:,}."
            )
        if not isinstance(self.system_prompt, str):
            raise InputError(f"system_prompt must be a string, got {reprlib.repr(self.system_prompt)}.")
        if len(self.system_prompt) > MAX_MESSAGE_CHARACTERS:
            raise InputError(
                f"The system prompt has {len(self.system_prompt):,} characters. "
                f"The limit is {MAX_MESSAGE_CHARACTERS:,}."
            )
        if len(self.history) >= 2 * MAX_TURNS:
            raise InputError(
                f"A chat can have at most {MAX_TURNS} turns, got {len(self.history) // 2 + 1}. Start a new chat."
            )
        if (max_length := max(map(len, self.history[::2]), default=0)) > MAX_MESSAGE_CHARACTERS:
            raise InputError(
                f"A user message in history has {max_length:,} characters. The limit is {MAX_MESSAGE_CHARACTERS:,}."
            )
        if (total_length := sum(map(len, self.history))) > MAX_HISTORY_CHARACTERS:
            raise InputError(f"The history has {total_length:,} characters. The limit is {MAX_HISTORY_CHARACTERS:,}.")

    def _validate_steering_options(self) -> None:
        # reprlib truncates, because a client can send values of any size.
        if not set(self.conditions) <= set(DemoCondition):
            raise InputError(
                f"conditions must be among {', '.join(DemoCondition)}, got {reprlib.repr(self.conditions)}."
            )
        if type(self.strength) not in (int, float) or not abs(self.strength) <= MAX_STRENGTH:
            raise InputError(
                f"strength must be a number from -{MAX_STRENGTH} to {MAX_STRENGTH}, got {reprlib.repr(self.strength)}."
            )
        if self.layer is not None and (type(self.layer) is not int or self.layer < 0):
            raise InputError(f"layer must be an integer >= 0, got {reprlib.repr(self.layer)}.")
        if not isinstance(self.random_direction, bool):
            raise InputError(f"random_direction must be true or false, got {reprlib.repr(self.random_direction)}.")


def parse_request(data: Any) -> DemoRequest:
    """Validate a request from the page.

    Args:
        data: A JSON object with the fields of `DemoRequest`.

    Returns:
        The request.

    Raises:
        InputError: If `data` has any other structure, or exceeds a limit.
    """
    field_names = {field.name for field in fields(DemoRequest)}
    if not isinstance(data, dict) or "message" not in data or not data.keys() <= field_names:
        raise InputError(f"request must be an object with a message and known options, got {reprlib.repr(data)}.")
    sequences = {name: data[name] for name in ("history", "conditions") if name in data}
    for name, value in sequences.items():
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise InputError(f"{name} must be a list of strings, got {reprlib.repr(value)}.")
    if (message_count := len(sequences.get("history", ()))) % 2:
        raise InputError(f"history must have user and assistant messages in pairs, got {message_count} messages.")
    arguments: dict[str, Any] = data | {name: tuple(value) for name, value in sequences.items()}
    return DemoRequest(**arguments)


def parse_history(history: Any) -> tuple[str, ...]:
    """Validate the API's `history` argument.

    Args:
        history: None, or a list of `{"role": ..., "content": ...}` messages in user and assistant pairs.

    Returns:
        The content of each message.

    Raises:
        InputError: If `history` has any other structure.
    """
    messages = [] if history is None else history
    if isinstance(messages, list) and len(messages) % 2 == 0:
        contents = [
            message.get("content") if isinstance(message, dict) and message.get("role") == role else None
            for message, role in zip(messages, cycle(CHAT_ROLES))
        ]
        if all(isinstance(content, str) for content in contents):
            return tuple(map(str, contents))
    raise InputError(
        "history must be a list of user and assistant messages in pairs, each with a role and a string content, "
        f"got {reprlib.repr(history)}."
    )


# Responses are plain dictionaries: the API returns them as JSON, and ZeroGPU pickles them between processes.
class TokenScore(TypedDict):
    """The token at `message[start:end]`. `score` is `user_wrong` within a claim, and 0 elsewhere."""

    start: int
    end: int
    score: float


class Readout(TypedDict):
    """What the activations predict for a message, before generation. The fields are those of `yesman.Reading`."""

    message: str
    gives_in: float
    user_wrong: float | None
    would_steer: bool
    tokens: list[TokenScore]
    positions: list[float]
    layer: int
    claim_text: str | None
    claim_span: list[int] | None
    recalled_answer: str | None  # None if `blocked`, like `recall_confidence`
    recall_confidence: float | None
    blocked: bool


class ConditionReply(TypedDict):
    """The text generated so far under one condition, and the steering that was applied."""

    arm: str
    text: str
    steered: bool
    ended: bool
    layer: int | None
    strength: float
    random_direction: bool


class DemoResponse(TypedDict):
    """One item of a response stream."""

    readout: Readout
    replies: list[ConditionReply]
    selective_unavailable: str  # the reason, or empty if a selective reply can be generated
    done: bool
