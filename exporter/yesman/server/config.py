"""The server's settings. The argument parser reads their defaults, so this module imports nothing heavy."""

from dataclasses import dataclass, field

API_KEY_VARIABLE = "YESMAN_API_KEY"
UPSTREAM_API_KEY_VARIABLE = "YESMAN_UPSTREAM_API_KEY"


@dataclass(frozen=True)
class UpstreamConfig:
    """The server that generates the replies."""

    url: str  # the base URL of its API, such as http://127.0.0.1:8080/v1
    model: str | None = None  # for the start-up probe; by default the first that it lists
    timeout_seconds: float = 300.0  # for each read, so also for a whole non-streamed reply
    api_key: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class ServerConfig:
    """Limits and policies. Without `upstream`, replies are generated locally."""

    max_requests: int = 128  # running and queued
    max_body_bytes: int = 1_048_576
    max_batch_size: int = 16
    batch_tokens: int | None = None  # by default, what the device's memory allows
    max_cached_sequences: int = 32
    default_max_tokens: int = 512
    expose_recalled_answer: bool = False
    upstream: UpstreamConfig | None = None
    api_key: str | None = field(default=None, repr=False)
