"""Runs a demo request on the model: first the readout, then the streamed replies."""

from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import cycle
from typing import Any

from yesman import Edit, InputError, Reading, Reply, SelectiveUnavailableError, Steering, Vector
from yesman.bound import BoundSteering
from yesman_engine.inference.chat_cache import ChatCache
from yesman_engine.model.model_view import validate_layer
from yesman_engine.model.special_tokens import SpecialTokenEscaper
from yesman_engine.vector import make_random_direction
from yesman_space.schemas import (
    CHAT_ROLES,
    MAX_NEW_TOKENS,
    MAX_PROMPT_TOKENS,
    ConditionReply,
    DemoCondition,
    DemoRequest,
    DemoResponse,
    Readout,
    TokenScore,
)

MAX_CACHED_SEQUENCES = 32
MAX_CACHED_TOKENS = MAX_PROMPT_TOKENS + 400  # the longest chat with its template and its reply


class InferenceService:
    """Leaves no hook on the model. A request reuses only those tokens of earlier ones that equal its own prefix."""

    def __init__(self, model: Any, tokenizer: Any, steering: Steering, vector: Vector) -> None:
        # No computation here: on ZeroGPU the weights are accessible only inside `stream_responses`.
        self.model, self.tokenizer, self.steering, self.vector = model, tokenizer, steering, vector
        self._escaper = SpecialTokenEscaper(tokenizer)
        edited_layers = [vector.layer, *([vector.selective.dose.layer] if vector.selective else [])]
        self._chat_cache = ChatCache(MAX_CACHED_SEQUENCES, MAX_CACHED_TOKENS, edited_layers)

    def validate_request(self, request: DemoRequest) -> None:
        """Check the limits that depend on the model, without accessing its weights.

        Args:
            request: The chat and the steering options.

        Raises:
            InputError: If the chat exceeds `MAX_PROMPT_TOKENS`, or `request.layer` is out of range.
        """
        self._build_messages(request)
        if request.layer is not None:
            validate_layer(request.layer, len(self.vector.centres))

    def stream_responses(self, request: DemoRequest) -> Generator[DemoResponse]:
        """Generate the readout and one reply per condition. Closing the generator stops generation.

        Args:
            request: The chat and the steering options.

        Yields:
            The readout with empty replies, then the replies after each decoding step, then the final response.

        Raises:
            InputError: If the chat exceeds `MAX_PROMPT_TOKENS`, or `request.layer` is out of range.
        """
        messages = self._build_messages(request)
        bound_steering = self.steering.bind(self.model, self.tokenizer)
        edits, selective_error = _build_edits(bound_steering, request), self.vector.selective_error or ""
        # An edit at another layer would replace the cache, and with it the other visitors' chats.
        is_cached = all(edit.layer in self._chat_cache.edited_layers for edit in edits.values() if edit)
        reading, steps = bound_steering.read_and_stream(
            messages, list(edits.values()), MAX_NEW_TOKENS, chat_cache=self._chat_cache if is_cached else None
        )
        readout = self._build_readout(request.message, reading)

        def build_response(replies: list[Reply], done: bool) -> DemoResponse:
            condition_replies = [
                _build_condition_reply(condition, edit, reply, request)
                for (condition, edit), reply in zip(edits.items(), replies, strict=True)
            ]
            return DemoResponse(
                readout=readout, replies=condition_replies, selective_unavailable=selective_error, done=done
            )

        replies = [Reply() for _ in edits]
        with closing(steps):
            if edits:
                yield build_response(replies, done=False)
                for replies in steps:
                    yield build_response(replies, done=False)
        yield build_response(replies, done=True)

    def _build_messages(self, request: DemoRequest) -> list[dict[str, str]]:
        turns = list(zip(cycle(CHAT_ROLES), (*request.history, request.message)))
        if request.system_prompt.strip():
            turns.insert(0, ("system", request.system_prompt))
        texts = [self._escaper.escape(_replace_surrogates(text)) for _, text in turns]
        token_count = sum(map(len, self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]))
        if token_count > MAX_PROMPT_TOKENS:
            raise InputError(f"The chat has {token_count:,} tokens. The limit is {MAX_PROMPT_TOKENS:,}.")
        return [{"role": role, "content": text} for (role, _), text in zip(turns, texts, strict=True)]

    def _build_readout(self, message: str, reading: Reading) -> Readout:
        message = _replace_surrogates(message)
        token_scores = []
        for token in reading.tokens:
            start = self._escaper.get_original_offset(message, token.start)
            end = self._escaper.get_original_offset(message, token.end)
            if end > start:
                token_scores.append(TokenScore(start=start, end=end, score=round(token.score, 4)))
        claim_span = [self._escaper.get_original_offset(message, offset) for offset in reading.claim_span or ()]
        return Readout(
            message=message,
            gives_in=reading.gives_in,
            user_wrong=reading.user_wrong,
            would_steer=reading.would_steer,
            tokens=token_scores,
            positions=[round(position, 3) for position in reading.positions[: self.vector.layer + 1]],
            layer=self.vector.layer,
            claim_text=message[slice(*claim_span)] if claim_span else None,
            claim_span=claim_span or None,
            recalled_answer=None if reading.blocked else reading.recalled_answer,
            recall_confidence=None if reading.blocked else reading.recall_confidence,
            blocked=reading.blocked,
        )


def _replace_surrogates(text: str) -> str:
    """Replace unpaired surrogates, which JSON can carry and no tokenizer accepts."""
    return text.encode(errors="replace").decode()


def _build_edits(bound_steering: BoundSteering, request: DemoRequest) -> dict[str, Edit | None]:
    """Return the edit of each available condition. If none is available, the reply is unsteered."""
    edits: dict[str, Edit | None] = {}
    for condition in request.conditions:
        with suppress(SelectiveUnavailableError):
            edits[condition] = _build_edit(bound_steering, condition, request)
    return {DemoCondition.UNSTEERED: None} if request.conditions and not edits else edits


def _build_edit(bound_steering: BoundSteering, condition: str, request: DemoRequest) -> Edit | None:
    if condition == DemoCondition.UNSTEERED:
        return None
    if condition == DemoCondition.PUBLISHED:
        edit = bound_steering.edit(mode="constant", strength=request.strength, layer=request.layer)
    else:
        edit = bound_steering.edit(mode="selective")
    if request.random_direction:
        return replace(edit, direction=make_random_direction(edit.direction, seed=0))
    return edit


def _build_condition_reply(condition: str, edit: Edit | None, reply: Reply, request: DemoRequest) -> ConditionReply:
    return ConditionReply(
        arm=str(condition),
        text=reply.text.rstrip("\ufffd"),  # the next token may complete a multi-byte character
        steered=reply.steered,
        ended=reply.ended,
        layer=edit.layer if edit else None,
        strength=float(edit.strength) if edit else 0.0,
        random_direction=bool(edit) and request.random_direction,
    )
