"""Converts a validated chat request to the engine's request."""

from dataclasses import replace

from yesman.bound import BoundSteering
from yesman.errors import InputError, SelectiveUnavailableError, UnsupportedError
from yesman.server.errors import ApiError
from yesman.server.sampling import build_token_selector
from yesman.server.schemas import ChatRequest, SteeringOptions
from yesman_engine.edit import Edit
from yesman_engine.inference.batch import EncodedRequest
from yesman_engine.inference.runner import Request, encode_request
from yesman_engine.model.exchange import find_exchange
from yesman_engine.model.special_tokens import SpecialTokenEscaper


class RequestEncoder:
    """Resolves the vector once, so that no request can start a calibration.

    Args:
        steering: The model and its vectors.
        max_sequence_tokens: A limit on the prompt and the reply together, besides the model's context length.
    """

    def __init__(self, steering: BoundSteering, max_sequence_tokens: int) -> None:
        self.context = steering.context
        self._escaper = SpecialTokenEscaper(self.context.chat_template.tokenizer)
        self._max_sequence_tokens = min(max_sequence_tokens, self.context.view.config.max_position_embeddings)
        self.default_edits: dict[str, Edit] = {}  # by mode
        self.selective_error: str | None = None
        try:
            self.default_edits["selective"] = steering.edit()
        except SelectiveUnavailableError as error:
            self.selective_error = str(error)
        self.default_edits["constant"] = steering.edit(mode="constant", strength=0.0)

    def encode_chat(self, request: ChatRequest, default_max_tokens: int) -> EncodedRequest:
        """Escape and tokenize the messages, and attach the edit and the token selector.

        Args:
            request: The client's request.
            default_max_tokens: The reply's limit if `request` has none. It is reduced to what fits.

        Returns:
            The request for a `ReplyBatch`.

        Raises:
            ApiError: If the messages are invalid or too long, or the steering mode is unavailable.
        """
        edit = self._build_edit(request.yesman)
        messages = [
            {"role": message.role.replace("developer", "system"), "content": self._escaper.escape(message.content)}
            for message in request.messages
        ]
        try:
            encoded = encode_request(self.context, Request(messages, edit), 0)
            if edit and edit.gate and encoded.ends_with_user:  # raises here what would otherwise fail a whole batch
                find_exchange(self.context.chat_template, encoded.prompt_ids)
        except (InputError, UnsupportedError) as error:
            raise ApiError(400, str(error), "messages") from error
        generation_config = getattr(self.context.view.language_model, "generation_config", None)
        return replace(
            encoded,
            max_new_tokens=self._get_max_new_tokens(request, len(encoded.prompt_ids), default_max_tokens),
            select_token=build_token_selector(request, generation_config, encoded.prompt_ids),
        )

    def _build_edit(self, options: SteeringOptions) -> Edit | None:
        if options.mode == "off":
            return None
        if (edit := self.default_edits.get(options.mode)) is None:
            raise ApiError(400, f"yesman.mode 'selective' is unavailable. {self.selective_error}", "yesman.mode")
        return replace(edit, **options.model_dump(include={"strength", "threshold"}, exclude_none=True))

    def _get_max_new_tokens(self, request: ChatRequest, prompt_length: int, default: int) -> int:
        available = self._max_sequence_tokens - prompt_length
        limit = f"the limit for the prompt and the reply together is {self._max_sequence_tokens:,}"
        if available < 1:
            message = f"messages has {prompt_length:,} tokens, and {limit}."
            raise ApiError(400, message, "messages", "context_length_exceeded")
        if request.token_limit and request.token_limit > available:
            name = "max_completion_tokens" if request.max_completion_tokens else "max_tokens"
            message = f"{name} must be <= {available:,} for this prompt, got {request.token_limit:,}: {limit}."
            raise ApiError(400, message, name, "context_length_exceeded")
        return request.token_limit or min(default, available)
