"""Asks an upstream to continue an opening, and joins the opening with its continuation."""

from typing import Any

from yesman.server.errors import ApiError

# vLLM requires these. llama.cpp accepts them, and Ollama continues a final assistant message without them.
_CONTINUATION_PARAMETERS = {"continue_final_message": True, "add_generation_prompt": False}


class Prefill:
    """The start of one reply, with the number of tokens that it counts for in `max_tokens` and `usage`.

    Whether a response repeats the prefill depends on the upstream, and in llama.cpp also on `stream`. So a repetition
    is removed wherever it occurs.
    """

    def __init__(self, text: str, token_count: int) -> None:
        self.text = text
        self._token_count = token_count
        self._is_written = False
        self._possible_echo: str | None = ""  # None once the stream has passed or ruled out an echo

    def build_request(self, body: dict[str, Any]) -> dict[str, Any]:
        """Return the request `body` with the prefill as its last message."""
        names = ("max_tokens", "max_completion_tokens")
        limits = {name: max(1, body[name] - self._token_count) for name in names if body.get(name)}
        messages = [*body["messages"], {"role": "assistant", "content": self.text}]
        return {**body, **limits, **_CONTINUATION_PARAMETERS, "messages": messages}

    def merge_completion(self, completion: dict[str, Any]) -> None:
        """Insert the prefill into a whole response, in place."""
        message = get_first_message(completion)
        message["content"] = self.text + (message.get("content") or "").removeprefix(self.text)
        self._adjust_usage(completion)

    def merge_chunk(self, chunk: dict[str, Any]) -> None:
        """Insert the prefill into the first delta of a stream, in place. It must be called for each chunk."""
        self._adjust_usage(chunk)
        if not chunk.get("choices"):
            return
        choice = chunk["choices"][0]
        delta = choice["delta"] = choice.get("delta") or {}
        text = self._remove_echo(delta.get("content") or "", is_final=bool(choice.get("finish_reason")))
        if not self._is_written:
            text, self._is_written = self.text + text, True
        if text or delta.get("content"):
            delta["content"] = text

    def _remove_echo(self, text: str, is_final: bool) -> str:
        if self._possible_echo is None:
            return text
        text = self._possible_echo + text
        if self.text.startswith(text) and not is_final:
            self._possible_echo = text
            return ""
        self._possible_echo = None
        return text.removeprefix(self.text)

    def _adjust_usage(self, response: dict[str, Any]) -> None:
        usage = response.get("usage") or {}
        if isinstance(usage.get("prompt_tokens"), int) and isinstance(usage.get("completion_tokens"), int):
            moved_count = min(self._token_count, usage["prompt_tokens"])
            usage["prompt_tokens"] -= moved_count
            usage["completion_tokens"] += moved_count
            if (details := usage.get("prompt_tokens_details") or {}).get("cached_tokens"):
                details["cached_tokens"] = min(details["cached_tokens"], usage["prompt_tokens"])


def get_first_message(completion: dict[str, Any]) -> dict[str, Any]:
    """Return the message of the first choice, or raise ApiError if `completion` has none."""
    match completion:
        case {"choices": [{"message": dict(message)}, *_]} if isinstance(message.get("content"), str | None):
            return message
    raise ApiError(502, "The upstream's response has no choices[0].message.", code="upstream_error")
