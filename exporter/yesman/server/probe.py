"""Checks at start-up that the upstream continues an assistant prefill."""

import json
from contextlib import aclosing
from typing import Any

from yesman.errors import UnsupportedError
from yesman.server.config import UpstreamConfig
from yesman.server.errors import ApiError
from yesman.server.prefill import Prefill, get_first_message
from yesman.server.upstream import UpstreamClient

_QUESTION = "Count from one to ten in words."
_PREFILL_TEXT = "one two three four five six"  # one token per word in common vocabularies
_EXPECTED_CONTINUATION = " seven"  # a new turn would not start with a space
_MAX_TOKENS = 2  # too few for a new turn to resemble an echo of the prefill


class _PrefillProbe:
    def __init__(self, client: UpstreamClient, model: str) -> None:
        self._client = client
        messages = [{"role": "user", "content": _QUESTION}]
        self._body = {"model": model, "messages": messages, "temperature": 0, "max_tokens": _MAX_TOKENS}

    async def is_supported(self) -> bool:
        """The continuation decides. If it is unexpected, the prompt must have grown by exactly the prefill."""
        continued = await self._fetch_completion(Prefill(_PREFILL_TEXT, 0).build_request(self._body))
        text = (get_first_message(continued).get("content") or "").removeprefix(_PREFILL_TEXT)
        if text.startswith(_EXPECTED_CONTINUATION):
            return True
        baseline = await self._fetch_completion(self._body)
        return _get_prompt_length(continued) - _get_prompt_length(baseline) == len(_PREFILL_TEXT.split())

    async def _fetch_completion(self, body: dict[str, Any]) -> dict[str, Any]:
        return await self._client.fetch_completion(json.dumps(body).encode())


async def probe_upstream(config: UpstreamConfig) -> None:
    """Send up to three small requests to the upstream.

    Args:
        config: The upstream.

    Raises:
        UnsupportedError: If it is unreachable, rejects a prefill, or does not continue one.
    """
    async with aclosing(UpstreamClient(config)) as client:
        try:
            model = config.model or _get_first_model(await client.fetch_models())
            is_supported = await _PrefillProbe(client, model).is_supported()
        except ApiError as error:
            raise UnsupportedError(f"The prefill probe of --upstream {config.url} failed. {error}") from error
    if not is_supported:
        raise UnsupportedError(
            f"--upstream {config.url} does not continue an assistant prefill with model {model!r}. "
            "Use a server and a chat template that do, or serve without --upstream."
        )


def _get_first_model(listing: dict[str, Any]) -> str:
    match listing:
        case {"data": [{"id": str(model)}, *_]}:
            return model
    raise ApiError(502, "The upstream lists no model. Pass --upstream-model.")


def _get_prompt_length(completion: dict[str, Any]) -> int:
    return (completion.get("usage") or {}).get("prompt_tokens") or 0
