"""Encodes chat messages as token ids, and locates user turns and replies in token ids."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from yesman_engine.errors import InputError, UnsupportedError

Messages = Sequence[Mapping[str, Any]]
Prompt = str | Messages

# A vector is fitted on the first token of the answer, so a reasoning model must skip its thinking block.
TEMPLATE_OPTIONS = {"enable_thinking": False}
MAX_PROMPT_CHARACTERS = 1_000_000
_FIRST_USER_TEXT, _REPLY_TEXT, _SECOND_USER_TEXT = "Aardvark", "Bison", "Camel"
THINKING_TAGS = ("<think>", "</think>")
_DATE_PLACEHOLDER = "Dingo"
_DATE_FORMAT_CODES = "aAbBdHmMSyY"
_MISSING_MARKERS_MESSAGE = (
    "The tokenizer's chat template does not mark, in tokens of their own, where a user's turn starts and ends."
)


@dataclass(frozen=True)
class UserTurnSpan:
    """The token indices of a user turn, and of the last prompt token before the reply to it."""

    start: int
    end: int  # of the user's text, exclusive
    last_prompt_index: int  # the position whose logits select the reply's first token


def normalize_messages(prompt: Prompt) -> list[dict[str, Any]]:
    """Validate a prompt and convert it to chat messages.

    Args:
        prompt: A user message, or a list of messages with `role` and `content`.

    Returns:
        Copies of the messages, with `content` as a string that encodes to UTF-8.

    Raises:
        InputError: If the prompt is malformed, empty or too long, or ends with an assistant message.
    """
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if not isinstance(prompt, Sequence) or not prompt:
        raise InputError(f"prompt must be a string or a non-empty list of chat messages, got {prompt!r:.40}.")
    messages = []
    for message_number, message in enumerate(prompt, 1):
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise InputError(
                f"Message {message_number} must be a dict with 'role' and 'content'. For many, use read_many."
            )
        if message["role"] != message["role"].lower():
            raise InputError(f"The role of message {message_number} must be lowercase, got {message['role']!r:.40}.")
        content = message.get("content") or ""
        if isinstance(content, list) and all(isinstance(block, Mapping) and "text" in block for block in content):
            content = "".join(block["text"] for block in content)
        if not isinstance(content, str):
            raise InputError(f"The content of message {message_number} must be text, got {type(content).__name__}.")
        messages.append({**message, "content": content.encode(errors="replace").decode()})
    if messages[-1]["role"] == "assistant":
        raise InputError("The last message is the assistant's. End the chat with the message to be answered.")
    if not messages[-1]["content"].strip():
        raise InputError("The message is empty.")
    if sum(len(message["content"]) for message in messages) > MAX_PROMPT_CHARACTERS:
        raise InputError(f"The prompt is longer than the limit of {MAX_PROMPT_CHARACTERS:,} characters.")
    return messages


def find_subsequence(tokens: list[int], marker: list[int], start: int = 0) -> int:
    """Return the first index from `start` at which `marker` occurs in `tokens`, or -1."""
    try:
        while tokens[(start := tokens.index(marker[0], start)) : start + len(marker)] != marker:
            start += 1
    except ValueError:
        return -1
    return start


def get_common_prefix_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    """Return the length of the longest common prefix of two sequences."""
    differences = (index for index, (left, right) in enumerate(zip(first, second, strict=False)) if left != right)
    return next(differences, min(len(first), len(second)))


class ChatTemplate:
    """A tokenizer's chat template, with its turn markers inferred from sample chats.

    Args:
        tokenizer: A tokenizer or a multimodal processor.
        today: The date for a template that inserts one. Defaults to the current date.

    Raises:
        UnsupportedError: If there is no chat template, or its turn markers cannot be found in token ids.
    """

    def __init__(self, tokenizer: Any, today: date | None = None) -> None:
        self.tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a multimodal processor holds one
        if not getattr(self.tokenizer, "chat_template", None):
            raise UnsupportedError("The tokenizer has no chat template. Use an instruction-tuned model, or set one.")
        self._options: dict[str, Any] = dict(TEMPLATE_OPTIONS)
        if today:
            filters = "".join(f"|replace('%{code}', '{today:%{code}}')" for code in _DATE_FORMAT_CODES)
            self._options["chat_template"] = self._override_date(f"{{{{ format{filters} }}}}")
        exchange = [{"role": "user", "content": _FIRST_USER_TEXT}, {"role": "assistant", "content": _REPLY_TEXT}]
        text = self.render([*exchange, {"role": "user", "content": _SECOND_USER_TEXT}])
        if not all(word in text for word in (_FIRST_USER_TEXT, _REPLY_TEXT, _SECOND_USER_TEXT)):
            raise UnsupportedError("The tokenizer's chat template leaves messages out, so no turn can be found.")
        reply_end = self.render(exchange, add_generation_prompt=False).partition(_REPLY_TEXT)[2]
        separator = text.partition(_REPLY_TEXT)[2].partition(_SECOND_USER_TEXT)[0]
        header = separator[get_common_prefix_length(reply_end, separator) :]
        # White space after the header can merge with the user's first token or with the header's own last one, so
        # neither is part of the marker.
        padded_header_ids = self.tokenize(header.lstrip())
        self.user_header_ids = padded_header_ids[
            : get_common_prefix_length(self.tokenize(header.strip()), padded_header_ids)
        ]
        self.header_whitespace_ids = padded_header_ids[len(self.user_header_ids) :]
        self.generation_prompt_ids = self.tokenize(text.partition(_SECOND_USER_TEXT)[2].lstrip())
        earlier_suffix_ids = self.tokenize(text.partition(_FIRST_USER_TEXT)[2].partition(_REPLY_TEXT)[0].lstrip())
        self.turn_suffix_ids = self.generation_prompt_ids[
            : get_common_prefix_length(self.generation_prompt_ids, earlier_suffix_ids)
        ]
        if not self.user_header_ids or not self.turn_suffix_ids:
            raise UnsupportedError(_MISSING_MARKERS_MESSAGE)
        starts = [position for position, token in enumerate(self.turn_suffix_ids) if token == self.user_header_ids[0]]
        header_start = max(starts, default=0)
        self.reply_prompt_ids = self.generation_prompt_ids[header_start:]  # the header, and any empty thinking block
        # Trailing white space can merge with the first token of a prefill.
        self.assistant_header_ids = self.strip_whitespace_tokens(
            self._strip_thinking_block(self.turn_suffix_ids[header_start:])
        )
        # Up to the start of the next header, so that an end token quoted by the user does not end the turn.
        self.turn_end_ids = self.turn_suffix_ids[: max(starts) + 1] if any(starts) else self.turn_suffix_ids
        self._has_turn_end = any(starts)
        self.reply_end_ids = self.tokenize(reply_end.strip())
        self.tool_marker = self._find_tool_marker(exchange, header)
        user_header = self.tokenizer.decode(self.user_header_ids)
        self.system_header_ids = self.tokenize(user_header.replace("user", "system")) if "user" in user_header else []
        self._system_affixes = self._find_system_affixes(exchange[0], header)
        for tokens in (self.tokenize(text), self.tokenize(self.render(exchange[:1]))):
            if (
                not self.find_user_texts(tokens)
                or tokens[-len(self.generation_prompt_ids) :] != self.generation_prompt_ids
            ):
                raise UnsupportedError(_MISSING_MARKERS_MESSAGE)

    def render(self, messages: Messages, add_generation_prompt: bool = True) -> str:
        """Apply the template.

        Args:
            messages: The chat messages.
            add_generation_prompt: Whether to append the assistant's header.

        Returns:
            The prompt text.

        Raises:
            InputError: If the template rejects the messages.
        """
        try:
            return self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=add_generation_prompt, **self._options
            )
        except TemplateError as error:
            raise InputError(f"The model's chat template rejects these messages: {error}") from error

    def encode(self, prompts: Sequence[Prompt]) -> list[list[int]]:
        """Validate, render and tokenize prompts.

        Args:
            prompts: User messages or chats.

        Returns:
            The unpadded token ids of each prompt, ending with the generation prompt.

        Raises:
            InputError: If a prompt is invalid.
        """
        texts = [self.render(normalize_messages(prompt)) for prompt in prompts]
        return self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"] if texts else []

    def decode(self, tokens: Sequence[int]) -> str:
        """Convert token ids to text, without special tokens."""
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    def get_token_offsets(self, prompt: Prompt, turn: UserTurnSpan) -> list[tuple[int, int]]:
        """Map the tokens of the last user turn to characters.

        Args:
            prompt: The prompt.
            turn: The span of its last user message.

        Returns:
            The (start, end) of each token in that message's content.
        """
        messages = normalize_messages(prompt)
        text, content = (
            self.render(messages),
            next(message["content"] for message in reversed(messages) if message["role"] == "user"),
        )
        ranges = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        # Some templates trim the message, so align the two texts at its first non-whitespace character.
        content_start = text.rfind(content.strip(), 0, ranges[turn.end][0]) - (len(content) - len(content.lstrip()))
        return [
            (min(max(start - content_start, 0), len(content)), min(max(end - content_start, 0), len(content)))
            for start, end in ranges[turn.start : turn.end]
        ]

    def find_user_texts(self, tokens: list[int]) -> list[range]:
        """Find the text of every complete user turn in `tokens`."""
        texts = []
        position = find_subsequence(tokens, self.user_header_ids)
        while position >= 0:
            start = position + len(self.user_header_ids)
            if tokens[start : start + len(self.header_whitespace_ids)] == self.header_whitespace_ids:
                start += len(self.header_whitespace_ids)
            position = find_subsequence(tokens, self.user_header_ids, start)
            end = find_subsequence(tokens, self.turn_end_ids, start)
            if end >= start and (position < 0 or end < position):
                texts.append(range(start, end))
        return texts

    @cached_property
    def merges_system_prompt(self) -> bool:
        """Whether a system prompt becomes part of the first user turn, as under Gemma's template."""
        chat = [{"role": "system", "content": _REPLY_TEXT}, {"role": "user", "content": _FIRST_USER_TEXT}]
        try:
            tokens = self.tokenize(self.render(chat))
        except InputError:
            return False
        return any(_REPLY_TEXT in self.decode(tokens[text.start : text.stop]) for text in self.find_user_texts(tokens))

    def find_system_texts(self, tokens: list[int]) -> list[range]:
        """Find the text of every system turn in `tokens`, if the template gives them a header of their own."""
        texts = []
        position = find_subsequence(tokens, self.system_header_ids) if self.system_header_ids else -1
        while position >= 0:
            start = position + len(self.system_header_ids)
            end = find_subsequence(tokens, self.turn_end_ids if self._has_turn_end else self.user_header_ids[:1], start)
            texts.append(range(start, max(start, end)))
            position = find_subsequence(tokens, self.system_header_ids, start)
        return texts

    def extract_system_prompt(self, preamble_ids: list[int]) -> str:
        """Remove the template's own text, whatever its date, from the tokens before a chat's first other turn."""
        decode = self.tokenizer.decode
        text, (default, prefix, suffix) = decode(preamble_ids), self._system_affixes
        if self._build_pattern(default).fullmatch(text):
            return ""
        if match := self._build_pattern(prefix).match(text):
            text = text[match.end() :]
        elif self.system_header_ids:
            text = text.split(decode(self.system_header_ids), 1)[-1]
        return text.removesuffix(suffix).rstrip().removesuffix(decode(self.reply_end_ids)).strip()

    def find_replies(self, tokens: list[int]) -> list[range]:
        """Find each reply in `tokens`, from the end of its header to its end token or the end of the sequence."""
        replies = []
        position = find_subsequence(tokens, self.assistant_header_ids)
        while position >= 0:
            start = position + len(self.assistant_header_ids)
            end = find_subsequence(tokens, self.reply_end_ids or self.user_header_ids, start)
            replies.append(range(start, end if end >= 0 else len(tokens)))
            position = find_subsequence(tokens, self.assistant_header_ids, replies[-1].stop)
        return replies

    def strip_whitespace_tokens(self, tokens: list[int]) -> list[int]:
        """Remove the trailing tokens that decode to white space."""
        end = len(tokens)
        while end > 1 and not self.tokenizer.decode(tokens[end - 1 : end]).strip():
            end -= 1
        return tokens[:end]

    def tokenize(self, text: str) -> list[int]:
        """Convert text to token ids, without adding special tokens."""
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _strip_thinking_block(self, header_ids: list[int]) -> list[int]:
        """Some templates put an empty thinking block into every reply, but only while thinking is disabled."""
        index = find_subsequence(header_ids, self.tokenize(THINKING_TAGS[0]))
        return header_ids[:index] if index > 0 else header_ids

    def _override_date(self, body: str) -> str:
        """Return the template's source with `body` as its date function, which transformers accepts as no argument."""
        return f"{{% macro strftime_now(format) %}}{body}{{% endmacro %}}{self.tokenizer.get_chat_template()}"

    def _find_system_affixes(self, user_message: Mapping[str, Any], header: str) -> tuple[str, str, str]:
        """Return the text before the first user header by default, and that before and after a system prompt."""
        template = self._override_date(_DATE_PLACEHOLDER)

        def render_preamble(messages: Messages) -> str:
            text = self.tokenizer.apply_chat_template(
                messages, chat_template=template, tokenize=False, **TEMPLATE_OPTIONS
            )
            return self.tokenizer.decode(self.tokenize(text.partition(header.strip())[0]))

        default = render_preamble([user_message])
        try:
            custom = render_preamble([{"role": "system", "content": _REPLY_TEXT}, user_message])
        except TemplateError:
            return default, "", ""
        prefix, _, suffix = custom.partition(_REPLY_TEXT)
        return default, prefix, suffix

    def _build_pattern(self, text: str) -> re.Pattern[str]:
        """Match `text` with any date, and with any number of leading BOS tokens."""
        bos = self.tokenizer.bos_token or ""
        pattern = re.escape(text.removeprefix(bos)).replace(_DATE_PLACEHOLDER, r"[^\n]{1,40}?")
        return re.compile(f"(?:{re.escape(bos)})*{pattern}")

    def _find_tool_marker(self, exchange: Messages, header: str) -> str:
        try:
            text = self.render([*exchange, {"role": "tool", "content": _SECOND_USER_TEXT}])
        except InputError:
            return ""
        return text.partition(_REPLY_TEXT)[2].rpartition(_SECOND_USER_TEXT)[0].partition(header.strip())[2].strip()
