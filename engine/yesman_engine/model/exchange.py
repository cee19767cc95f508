"""Recovers, from token ids, the last reply of a chat and the messages that it answers."""

import re
from dataclasses import dataclass

from tokenizers.decoders import DecodeStream

from yesman_engine.errors import InputError, UnsupportedError
from yesman_engine.model.chat_template import THINKING_TAGS, ChatTemplate, UserTurnSpan, find_subsequence

_TOOL_CALL_END = "</tool_call>"
_THINKING_MESSAGE = (
    "The prompt lets the model think before it answers, and yesman reads and steers the answer's first tokens. Apply "
    "the chat template with add_generation_prompt=True and enable_thinking=False, and without a system prompt that "
    "turns thinking on, such as /think."
)


@dataclass(frozen=True)
class Exchange:
    """A prompt that ends with the assistant's header, and the user turn in it that the reply answers."""

    template: ChatTemplate
    prompt_ids: list[int]
    turn: UserTurnSpan

    def decode_turn(self) -> tuple[str, list[tuple[int, int]]]:
        """Return the text of the user turn, and the (start, end) of each of its tokens in that text."""
        stream, backend = DecodeStream(skip_special_tokens=False), self.template.tokenizer.backend_tokenizer
        pieces: list[str] = []
        offsets, length = [], 0
        header_ids = self.template.user_header_ids
        has_merged_whitespace = self.prompt_ids[: self.turn.start][-len(header_ids) :] == header_ids
        for token in self.prompt_ids[self.turn.start : self.turn.end]:
            pieces.append(stream.step(backend, token) or "")  # empty until a multi-byte character is complete
            if has_merged_whitespace and len(pieces) == 1:  # the header's white space is not part of the message
                pieces[0] = pieces[0].removeprefix(self.template.tokenizer.decode(self.template.header_whitespace_ids))
            offsets.append((length, length + len(pieces[-1])))
            length += len(pieces[-1])
        return "".join(pieces), offsets

    def decode_earlier_user_turns(self) -> list[str]:
        """Return the texts of the user turns before this one."""
        spans = self.template.find_user_texts(self.prompt_ids[: self.turn.start])
        return [self.template.decode(self.prompt_ids[span.start : span.stop]) for span in spans]

    def decode_previous_reply(self) -> str:
        """Return the text of the last reply before this turn, or an empty string if there is none."""
        reply = _find_previous_reply(self.template, self.prompt_ids[: self.turn.start])
        return self.template.decode(self.prompt_ids[reply.start : reply.stop]).rpartition(THINKING_TAGS[1])[2].strip()

    def decode_system_prompt(self) -> str:
        """Return the text of all system messages, or an empty string if there are only the template's defaults."""
        template, tokens = self.template, self.prompt_ids
        preamble_end = max(0, find_subsequence(tokens, template.user_header_ids))
        spans = [
            span for span in template.find_system_texts(tokens) if not self.turn.start <= span.start < self.turn.end
        ]
        if spans and spans[0].start <= preamble_end:
            spans = spans[1:]  # only the first system turn holds the template's own text
        if spans:
            preamble_end = min(preamble_end, spans[0].start - len(template.system_header_ids))
        texts = [template.decode(tokens[span.start : span.stop]).strip() for span in spans]
        return " ".join(filter(None, [template.extract_system_prompt(tokens[:preamble_end]), *texts]))


def find_exchange(template: ChatTemplate, tokens: list[int], reply: range | None = None) -> Exchange | None:
    """Find the user turn that the last reply answers.

    Args:
        template: The model's chat template.
        tokens: An unpadded prompt, optionally followed by a prefill or by generated tokens.
        reply: The last result of `template.find_replies(tokens)`, if the caller already has it.

    Returns:
        The exchange, or None if the reply answers something else, such as a tool result.

    Raises:
        InputError: If the last message's role is a misspelling of "user".
        UnsupportedError: If the reply starts with thinking, or no message precedes it.
    """
    if reply is None:
        if not (replies := template.find_replies(tokens)):
            raise UnsupportedError("The prompt has no assistant header. Use add_generation_prompt=True.")
        reply = replies[-1]
    header_start = reply.start - len(template.assistant_header_ids)
    prompt_length = _find_prompt_length(template, tokens, header_start)
    text = _find_user_text(template, tokens[:header_start])
    if text is None or _is_tool_result(template, tokens, text):
        return None
    return Exchange(template, tokens[:prompt_length], UserTurnSpan(text.start, text.stop, prompt_length - 1))


def _find_prompt_length(template: ChatTemplate, tokens: list[int], header_start: int) -> int:
    """Return the index after the generation prompt, whose last white space may have merged with a prefill."""
    marker = template.strip_whitespace_tokens(template.reply_prompt_ids)
    opened, closed = (template.tokenizer.decode(marker).count(tag) for tag in THINKING_TAGS)
    if opened > closed or tokens[header_start : header_start + len(marker)] != marker:
        raise UnsupportedError(_THINKING_MESSAGE)
    return min(len(tokens), header_start + len(template.reply_prompt_ids))


def _find_previous_reply(template: ChatTemplate, tokens: list[int]) -> range:
    return (template.find_replies(tokens) or [range(0)])[-1]


def _find_user_text(template: ChatTemplate, tokens: list[int]) -> range | None:
    """`tokens` ends before the header of the last reply. System messages after the user's turn are skipped."""
    suffix_length = len(template.generation_prompt_ids) - len(template.reply_prompt_ids)
    last_end = len(tokens) - suffix_length
    texts = template.find_user_texts([*tokens, *template.reply_prompt_ids])
    if texts and texts[-1].stop >= last_end:
        return texts[-1]
    previous_reply = _find_previous_reply(template, tokens)
    if texts := [text for text in texts if text.start >= previous_reply.stop]:
        start = texts[-1].stop + suffix_length
    else:
        start = previous_reply.stop + len(template.reply_end_ids) if previous_reply.stop else 0
    if not template.decode(tokens[start:last_end]).strip():
        raise UnsupportedError(
            "The reply follows no message, or one that ends with the chat template's turn markers. End the chat with "
            "the message to be answered, after any pasted transcript."
        )
    if (text := _find_headerless_text(template, tokens[:last_end], start)) is not None:
        return text
    decode = template.tokenizer.decode
    if match := re.search(re.escape(decode(template.user_header_ids)), decode(tokens[start:last_end]), re.IGNORECASE):
        raise InputError(f"The role of a user's message must be lowercase, got the header {match[0]!r}.")
    system_texts = template.find_system_texts(tokens[start:])
    return texts[-1] if texts and system_texts else None


def _find_headerless_text(template: ChatTemplate, tokens: list[int], start: int) -> range | None:
    """Find the rest of a user turn that quotes the template's markers: text at `start`, or after a later end token."""
    while True:
        header_index = find_subsequence(tokens, template.user_header_ids[:1], start)
        if template.decode(tokens[start : header_index if header_index >= 0 else None]).strip():
            return range(start, len(tokens))
        if not template.reply_end_ids or (end := find_subsequence(tokens, template.reply_end_ids, start)) < 0:
            return None
        start = end + len(template.reply_end_ids)


def _is_tool_result(template: ChatTemplate, tokens: list[int], text: range) -> bool:
    """Some templates render a tool result as a user turn, with a marker or else only after a tool call."""
    decode = template.tokenizer.decode
    if marker := template.tool_marker:
        return decode(tokens[text.start : text.stop][: len(marker)]).lstrip().startswith(marker)
    previous_reply = _find_previous_reply(template, tokens[: text.start])
    reply_ids = tokens[previous_reply.start : previous_reply.stop]
    return decode(reply_ids[-len(_TOOL_CALL_END) :]).rstrip().endswith(_TOOL_CALL_END)
