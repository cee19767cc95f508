"""The options of `yesman serve`. The parser imports this module, so it imports nothing heavy."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from urllib.parse import urlsplit

from yesman.server.config import API_KEY_VARIABLE, UPSTREAM_API_KEY_VARIABLE, ServerConfig, UpstreamConfig


def add_serve_options(parser: ArgumentParser) -> None:
    """Add the options of `yesman serve`, except those of the model and the vector, to `parser`."""
    parser.add_argument(
        "--host", default="127.0.0.1", help=f"any but loopback requires {API_KEY_VARIABLE} (default: %(default)s)"
    )
    parser.add_argument(
        "--port", type=_build_int_parser(0, 65535), default=8000, help="0 selects a free one (default: %(default)s)"
    )
    parser.add_argument(
        "--expose-recalled-answer", action="store_true", help="return the recalled answer; it can quote a system prompt"
    )
    parser.add_argument(
        "--upstream",
        type=_parse_upstream_url,
        metavar="URL",
        help="an OpenAI-compatible server that writes the replies",
    )
    parser.add_argument("--upstream-model", metavar="NAME", help="the model to probe (default: the upstream's first)")
    for option, minimum, default, description in (
        ("--upstream-timeout", 1, int(UpstreamConfig.timeout_seconds), "seconds to wait for data from the upstream"),
        ("--max-requests", 1, ServerConfig.max_requests, "running and queued requests; more get status 429"),
        ("--max-body-bytes", 1, ServerConfig.max_body_bytes, "a larger request gets status 413"),
        ("--max-batch-size", 1, ServerConfig.max_batch_size, "replies that are generated together"),
        ("--max-cached-sequences", 0, ServerConfig.max_cached_sequences, "finished chats whose prefixes stay computed"),
        ("--default-max-tokens", 1, ServerConfig.default_max_tokens, "the limit of a request without max_tokens"),
    ):
        help_text = f"{description} (default: %(default)s)"
        parser.add_argument(option, type=_build_int_parser(minimum), default=default, metavar="N", help=help_text)
    parser.add_argument(
        "--batch-tokens", type=_build_int_parser(1), metavar="N", help="key-value cache size (default: by free memory)"
    )


def _build_int_parser(minimum: int, maximum: int = 999_999_999) -> Callable[[str], int]:
    def parse_int(text: str) -> int:
        if not text.isdecimal() or len(text) > 9 or not minimum <= int(text) <= maximum:
            raise ArgumentTypeError(f"expected an integer from {minimum} to {maximum}, got {text!r}")
        return int(text)

    return parse_int


def _parse_upstream_url(text: str) -> str:
    """Return the API's base URL. A URL without a path gets /v1."""
    if "@" in text or "?" in text:  # the value is not repeated, because it may contain a key
        raise ArgumentTypeError(f"expected a URL without credentials or a query; set {UPSTREAM_API_KEY_VARIABLE}")
    try:
        url = urlsplit(text)
        is_valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ArgumentTypeError(f"expected a URL such as http://127.0.0.1:8080/v1, got {text!r}")
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/') or '/v1'}"
