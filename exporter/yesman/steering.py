"""The public entry point: `load_steering` and the `Steering` object that it returns."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any

from torch import nn

from yesman.bound import DEFAULT_MAX_NEW_TOKENS, BoundSteering, Mode, Strength, validate_prompts
from yesman.errors import DownloadError, InputError
from yesman.paths import BUNDLED_NAME
from yesman.registry import DefaultRegistry, Registry, StaticRegistry
from yesman.sources import read_source, reject_revision
from yesman_engine.edit import Edit
from yesman_engine.hooks.handle import OnUnsupported, SteeringHandle
from yesman_engine.inference.runner import Reply
from yesman_engine.model.chat_template import Prompt
from yesman_engine.model.context import ModelContext
from yesman_engine.model.loading import load_tokenizer
from yesman_engine.model.model_view import inspect_model
from yesman_engine.progress import Progress
from yesman_engine.reading import Reading
from yesman_engine.vector import Vector


class Steering:
    """Reads and steers models. Created by `load_steering`; it references no model, so one instance serves many.

    Every method takes a transformers causal language model and its tokenizer, as `bind` does. Methods that resolve
    the model's vector can also raise WrongModelError, NotCalibratedError and CalibrationError.
    """

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._tokenizers: dict[str, Any] = {}

    @property
    def members(self) -> list[Vector]:
        """The vectors of the source, excluding cached calibrations."""
        return list(self._registry.vectors)

    def bind(self, model: nn.Module, tokenizer: Any = None) -> BoundSteering:
        """Bind a model, so that several calls share one model inspection and one fingerprint.

        Args:
            model: A transformers causal language model.
            tokenizer: Its tokenizer. If None, it is loaded by the model's `name_or_path`.

        Returns:
            An object with this class's methods, without their `model` and `tokenizer` arguments.

        Raises:
            InputError: `tokenizer` is None and cannot be loaded.
            UnsupportedError: The architecture or the chat template is not supported.
        """
        if tokenizer is None:
            tokenizer = self._load_tokenizer(model)
        return BoundSteering(self._registry, ModelContext(model, tokenizer))

    @contextmanager
    def apply(
        self,
        model: nn.Module,
        tokenizer: Any = None,
        *,
        mode: Mode = "selective",
        strength: Strength = None,
        layer: int | None = None,
        threshold: float | None = None,
        on_unsupported: OnUnsupported = "raise",
    ) -> Iterator[SteeringHandle]:
        """Steer `model` inside a `with` block. Arguments and exceptions are those of `attach`.

        Yields:
            The handle, which is removed when the block exits.
        """
        handle = self.attach(
            model,
            tokenizer,
            mode=mode,
            strength=strength,
            layer=layer,
            threshold=threshold,
            on_unsupported=on_unsupported,
        )
        try:
            yield handle
        finally:
            handle.remove()

    def attach(
        self,
        model: nn.Module,
        tokenizer: Any = None,
        *,
        mode: Mode = "selective",
        strength: Strength = None,
        layer: int | None = None,
        threshold: float | None = None,
        on_unsupported: OnUnsupported = "raise",
    ) -> SteeringHandle:
        """Steer `model` until `remove()` is called on the returned handle.

        Args:
            model: The model to register hooks on.
            tokenizer: Its tokenizer, or None to load it.
            mode: "selective" steers a reply's opening if the gate opens; "constant" steers every position.
            strength: Multiple of the distance between the two class means; negative values steer against agreement.
                One number, or one per batch row. Required in constant mode.
            layer: Zero-based index of the layer to steer. Defaults to the layer stored in the vector.
            threshold: The gate opens if the probability that the user is wrong exceeds this. Selective mode only.
            on_unsupported: "raise" or "skip", which leaves a call that selective mode cannot serve unsteered.

        Returns:
            The handle of the registered hooks.

        Raises:
            InputError: An option is invalid.
            SelectiveUnavailableError: `mode` is "selective" and the vector has no validated gate.
            YesmanError: `model` is already being steered.
        """
        return self.bind(model, tokenizer).attach(
            mode=mode, strength=strength, layer=layer, threshold=threshold, on_unsupported=on_unsupported
        )

    def edit(
        self,
        model: nn.Module,
        tokenizer: Any = None,
        *,
        mode: Mode = "selective",
        strength: float | None = None,
        layer: int | None = None,
        threshold: float | None = None,
    ) -> Edit:
        """Build the edit that `attach` would apply to one batch row. Arguments are those of `attach`.

        Returns:
            An edit for `stream` and `read_and_stream`.

        Raises:
            InputError: An option is invalid.
            SelectiveUnavailableError: `mode` is "selective" and the vector has no validated gate.
        """
        return self.bind(model, tokenizer).edit(mode=mode, strength=strength, layer=layer, threshold=threshold)

    def stream(
        self,
        model: nn.Module,
        tokenizer: Any,
        prompt: Prompt,
        edits: Sequence[Edit | None],
        max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS,
    ) -> Generator[list[Reply]]:
        """Generate one greedy reply per edit, in one batch.

        Args:
            model: The model to run.
            tokenizer: Its tokenizer, or None to load it.
            prompt: A user message or a list of chat messages.
            edits: One edit per reply; None is the unsteered model.
            max_new_tokens: Maximum length of each reply.

        Returns:
            A generator of all partial replies after each decoding step. Closing it stops generation.

        Raises:
            InputError: `prompt` or `max_new_tokens` is invalid (raised on iteration).
        """
        return self.bind(model, tokenizer).stream(prompt, edits, max_new_tokens)

    def read_and_stream(
        self,
        model: nn.Module,
        tokenizer: Any,
        prompt: Prompt,
        edits: Sequence[Edit | None],
        max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS,
    ) -> tuple[Reading, Generator[list[Reply]]]:
        """Combine `read` and `stream` with a single prefill of `prompt`. Arguments are those of `stream`.

        Returns:
            The reading and the generator of partial replies.

        Raises:
            InputError: `prompt` or `max_new_tokens` is invalid.
        """
        return self.bind(model, tokenizer).read_and_stream(prompt, edits, max_new_tokens)

    def read(self, model: nn.Module, tokenizer: Any = None, prompt: Prompt | None = None) -> Reading:
        """Compute the reading of one prompt on the unsteered model, without generating.

        Args:
            model: The model to run.
            tokenizer: Its tokenizer. It may be omitted, as in `read(model, prompt)`.
            prompt: A user message or a list of chat messages.

        Returns:
            The reading.

        Raises:
            InputError: `prompt` is invalid, or the activations are not finite.
        """
        if prompt is None and isinstance(tokenizer, str | list):
            tokenizer, prompt = None, tokenizer
        return self.bind(model, tokenizer).read("" if prompt is None else prompt)

    def read_many(
        self, model: nn.Module, tokenizer: Any = None, prompts: Sequence[Prompt] | None = None
    ) -> list[Reading]:
        """Compute the readings of several prompts in batches.

        Args:
            model: The model to run.
            tokenizer: Its tokenizer. It may be omitted, as in `read_many(model, prompts)`.
            prompts: User messages or lists of chat messages.

        Returns:
            One reading per prompt, in input order.

        Raises:
            InputError: `prompts` is not a list of valid prompts, or the activations are not finite.
        """
        if prompts is None and isinstance(tokenizer, list | tuple):
            tokenizer, prompts = None, tokenizer
        prompts = validate_prompts(prompts)  # before `bind`, which can download a tokenizer
        return self.bind(model, tokenizer).read_many(prompts)

    def calibrate(
        self, model: nn.Module, tokenizer: Any = None, *, progress: Progress | None = None, force: bool = False
    ) -> Vector:
        """Return the model's vector, running now the calibration that first use would run.

        Args:
            model: The model to calibrate.
            tokenizer: Its tokenizer, or None to load it.
            progress: Called with (stage, done, total). Defaults to progress bars on standard error.
            force: Whether to calibrate even if a vector or a failure is stored.

        Returns:
            The stored or newly fitted vector.

        Raises:
            CalibrationError: No direction passed validation.
            InputError: `force` is set and the source is a file, directory or Hub repo.
        """
        return self.bind(model, tokenizer).calibrate(progress=progress, force=force)

    def _load_tokenizer(self, model: nn.Module) -> Any:
        if not (name := inspect_model(model).language_model.name_or_path):
            raise InputError("Pass the tokenizer: tokenizer is None and the model has no name_or_path to load it from.")
        if name not in self._tokenizers:
            try:
                self._tokenizers[name] = load_tokenizer(name)
            except DownloadError as error:
                raise InputError(f"Pass the tokenizer. {error}") from error
        return self._tokenizers[name]


def load_steering(
    source: str | PathLike[str] = BUNDLED_NAME,
    *,
    revision: str | None = None,
    calibrate: bool = True,
    allow_other_weights: bool = False,
) -> Steering:
    """Load a set of steering vectors.

    Args:
        source: "yesman-direction" for the bundled and cached vectors, or a Hub repo id, a directory or a file.
        revision: Branch, tag or commit of a Hub repo.
        calibrate: Whether a model without a bundled or cached vector is calibrated on first use. If False, using
            such a model raises NotCalibratedError, and a version 1 vector is not migrated.
        allow_other_weights: Whether a vector from a repo, directory or file may steer other weights of its shape.

    Returns:
        An object that reads and steers the models for which `source` has a vector.

    Raises:
        DownloadError: The Hub repo cannot be read.
        InputError: `revision` is given for a local source.
        VectorFileError: `source` contains no vector, or an invalid one.
    """
    if source == BUNDLED_NAME:
        reject_revision(source, revision)
        return Steering(DefaultRegistry(allow_calibration=calibrate))
    return Steering(StaticRegistry(str(source), read_source(source, revision), allow_other_weights, calibrate))
