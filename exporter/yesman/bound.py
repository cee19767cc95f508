"""Reading and steering of one model, with its context built once."""

from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import chain
from numbers import Real
from typing import Any, Literal

from yesman.errors import InputError, SelectiveUnavailableError
from yesman.registry import Registry
from yesman_engine.edit import Edit
from yesman_engine.hooks.handle import OnUnsupported, SteeringHandle
from yesman_engine.inference.chat_cache import ChatCache
from yesman_engine.inference.runner import Capture, Reply, Request, Runner
from yesman_engine.model.chat_template import Prompt, normalize_messages
from yesman_engine.model.context import ModelContext
from yesman_engine.model.exchange import find_exchange
from yesman_engine.model.model_view import validate_layer
from yesman_engine.progress import Progress
from yesman_engine.reading import Reading, compute_reading
from yesman_engine.vector import SteeringConfig, Vector

Mode = Literal["selective", "constant"]
Strength = float | Sequence[float] | None

DEFAULT_MAX_NEW_TOKENS = 96


class BoundSteering:
    """The methods of `Steering` without their `model` and `tokenizer` arguments. Created by `Steering.bind`.

    The fingerprint is computed once, so bind again after changing the model's weights, adapters or chat template.
    """

    def __init__(self, registry: Registry, context: ModelContext) -> None:
        self._registry = registry
        self.context = context

    def attach(
        self,
        *,
        mode: Mode = "selective",
        strength: Strength = None,
        layer: int | None = None,
        threshold: float | None = None,
        on_unsupported: OnUnsupported = "raise",
    ) -> SteeringHandle:
        """Steer the model until `remove()` is called on the returned handle. See `Steering.attach`."""
        if on_unsupported not in ("raise", "skip"):
            raise InputError(f"on_unsupported must be 'raise' or 'skip', got {on_unsupported!r}.")
        value: Any = strength.tolist() if hasattr(strength, "tolist") else strength  # type: ignore[union-attr]
        is_per_row = isinstance(value, list | tuple)
        vector, edits = self._build_edits(mode, value if is_per_row else [value], layer, threshold)
        return SteeringHandle(self.context, edits if is_per_row else edits[0], vector, on_unsupported)

    def edit(
        self,
        *,
        mode: Mode = "selective",
        strength: float | None = None,
        layer: int | None = None,
        threshold: float | None = None,
    ) -> Edit:
        """Build the edit that `attach` would apply to one batch row. See `Steering.edit`."""
        return self._build_edits(mode, [strength], layer, threshold)[1][0]

    def stream(
        self, prompt: Prompt, edits: Sequence[Edit | None], max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS
    ) -> Generator[list[Reply]]:
        """Generate one greedy reply per edit, yielding all of them after each step. See `Steering.stream`."""
        return Runner(self.context).stream([Request(prompt, edit) for edit in edits], max_new_tokens)

    def read_and_stream(
        self,
        prompt: Prompt,
        edits: Sequence[Edit | None],
        max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS,
        *,
        chat_cache: ChatCache | None = None,
    ) -> tuple[Reading, Generator[list[Reply]]]:
        """Return the results of `read` and `stream` from one prefill. See `Steering.read_and_stream`.

        Calls that share a `chat_cache` reuse the token prefixes that earlier ones computed.
        """
        vector = self._registry.resolve_vector(self.context, needs_gate=True)
        requests = [_build_read_request(vector, prompt), *(Request(prompt, edit) for edit in edits)]
        steps = Runner(self.context, chat_cache).stream(requests, max_new_tokens, Capture(range(vector.layer + 1)))
        first_step = next(steps)

        def iter_replies() -> Generator[list[Reply]]:
            with closing(steps):
                yield from (step[1:] for step in chain([first_step], steps))

        return self._compute_reading(vector, prompt, first_step[0]), iter_replies()

    def read(self, prompt: Prompt) -> Reading:
        """Compute the reading of one prompt. See `Steering.read`."""
        return self.read_many([prompt])[0]

    def read_many(self, prompts: Sequence[Prompt]) -> list[Reading]:
        """Compute the readings of several prompts in batches. See `Steering.read_many`."""
        chats = [normalize_messages(prompt) for prompt in validate_prompts(prompts)]
        vector = self._registry.resolve_vector(self.context, needs_gate=True)
        requests = [_build_read_request(vector, chat) for chat in chats]
        readings = {
            index: self._compute_reading(vector, chats[index], reply)
            for index, reply in Runner(self.context).iter_replies(requests, capture=Capture(range(vector.layer + 1)))
        }
        return [readings[index] for index in range(len(requests))]

    def calibrate(self, *, progress: Progress | None = None, force: bool = False) -> Vector:
        """Return the model's vector, calibrating it if necessary. See `Steering.calibrate`."""
        return self._registry.calibrate(self.context, progress, force)

    def resolve_vector(self) -> Vector:
        """Return the vector that constant mode uses. A version 1 vector is not migrated."""
        return self._registry.resolve_vector(self.context, needs_gate=False)

    def _compute_reading(self, vector: Vector, prompt: Prompt, reply: Reply) -> Reading:
        template, messages = self.context.chat_template, normalize_messages(prompt)
        text, offsets = "", []
        if reply.decision and (exchange := find_exchange(template, template.encode([messages])[0])):
            text = next(message["content"] for message in reversed(messages) if message["role"] == "user")
            offsets = template.get_token_offsets(messages, exchange.turn)
        return compute_reading(vector, reply.states[-1], reply.decision, text, offsets)

    def _build_edits(
        self, mode: str, strengths: Sequence[Any], layer: int | None, threshold: Any
    ) -> tuple[Vector, list[Edit]]:
        # Options are validated first, because resolving the vector can start a calibration.
        _validate_options(mode, strengths, threshold)
        view = self.context.view
        layer = None if layer is None else validate_layer(layer, view.num_layers)
        vector = self._registry.resolve_vector(self.context, needs_gate=mode == "selective")
        if mode == "constant":
            layer = vector.layer if layer is None else layer
            edits = [vector.build_constant_edit(SteeringConfig(layer, strength)) for strength in strengths]
        else:
            edits = [_build_selective_edit(vector, strength, layer, threshold) for strength in strengths]
        for edit in edits:
            edit.validate(view.num_layers, view.hidden_size)
        return vector, edits


def validate_prompts(prompts: Sequence[Prompt] | None) -> Sequence[Prompt]:
    """Return `prompts`, or raise InputError if it is None or a single string."""
    if prompts is None or isinstance(prompts, str):
        raise InputError(f"prompts must be a list of prompts, got {type(prompts).__name__}. For one prompt, use read.")
    return prompts


def _build_read_request(vector: Vector, prompt: Prompt) -> Request:
    """Strength 0 makes the gate decide without steering."""
    edit = vector.build_selective_edit(SteeringConfig(vector.layer, 0.0)) if vector.selective else None
    return Request(prompt, edit, generate=False)


def _validate_options(mode: str, strengths: Sequence[Any], threshold: Any) -> None:
    if mode not in ("selective", "constant"):
        raise InputError(f"mode must be 'selective' or 'constant', got {mode!r}.")
    if mode == "constant" and None in strengths:
        raise InputError("strength is required with mode='constant' (the published value is -3), got None.")
    if mode == "constant" and threshold is not None:
        raise InputError(f"threshold must be None with mode='constant', got {threshold!r}.")
    if not strengths:
        raise InputError(f"strength must be a number or one number per batch row, got {strengths!r}.")
    for strength in strengths:
        if not isinstance(strength, Real | None):
            raise InputError(f"strength must be a number or one number per batch row, got {strength!r}.")
    if not isinstance(threshold, Real | None):
        raise InputError(f"threshold must be a number, got {threshold!r}.")


def _build_selective_edit(vector: Vector, strength: float | None, layer: int | None, threshold: float | None) -> Edit:
    if vector.selective is None and vector.retired_gate:
        raise SelectiveUnavailableError(
            f"The vector for {vector.model} has a version 1 gate, and calibrate=False prevents its migration. "
            "Call `steering.calibrate(model, tokenizer)` once. `gives_in` and mode='constant' work without it."
        )
    if vector.selective is None or vector.selective_error is not None:
        raise SelectiveUnavailableError(
            f"Selective steering is not validated for {vector.model}: {vector.selective_error}. "
            "`read` and mode='constant' work."
        )
    default = vector.selective.dose
    config = SteeringConfig(
        default.layer if layer is None else layer, default.strength if strength is None else strength
    )
    return vector.build_selective_edit(config, threshold)
