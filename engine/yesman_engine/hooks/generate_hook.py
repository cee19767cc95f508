"""Observes the arguments of `generate`, and its whole sequences, of which a forward pass gets only the new tokens."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

from torch import Tensor

from yesman_engine.hooks.cache_history import extend_history
from yesman_engine.hooks.forward_context import ForwardContext


@dataclass
class GenerateCall:
    """A call of `generate` in progress."""

    prompt_length: int | None = None
    is_guided: bool = False  # by `guidance_scale`
    may_reorder_rows: bool = False  # by beam search or a custom decoding loop
    is_skipped: bool = False  # one of its passes was unsupported, so the later ones stay unsteered too
    is_bypassed: bool = False  # no later pass needs an edit, so `cache` is recorded once, when the call returns
    cache: Any = None
    sequences: Tensor | None = None  # the token ids of its latest pass

    def update_bypass(self, forward_context: ForwardContext, cache: Any) -> None:
        """Set `is_bypassed` if this call made the finished pass, has passed its whole prompt, and has no opening."""
        sequences, length = forward_context.sequences, len(forward_context.rows[0].tokens)
        if sequences is None or self.prompt_length is None or self.may_reorder_rows:
            return
        # Later tokens of the pass may be drafts that `generate` rejects.
        accepted_length = max(self.prompt_length, forward_context.past_length + 1)
        if sequences.shape[1] == length >= self.prompt_length and not forward_context.has_opening(accepted_length):
            self.is_bypassed, self.cache = True, cache


class GenerateHook:
    """Wraps `generate` and `prepare_inputs_for_generation` on the instance `model`."""

    def __init__(self, model: Any) -> None:
        self._model, self._thread_state = model, threading.local()
        wrappers: dict[str, Callable[..., Any]] = {
            "generate": self._generate,
            "prepare_inputs_for_generation": self._prepare_inputs,
        }
        self._previous_overrides = {name: vars(model).get(name) for name in wrappers}
        for name, wrapper in wrappers.items():
            method = getattr(model, name)
            # `generate` inspects the signature. A partial, unlike a closure, follows the model through `deepcopy`.
            setattr(model, name, update_wrapper(partial(wrapper, method), method))

    def get_call(self) -> GenerateCall | None:
        """Return the call in progress on this thread."""
        return getattr(self._thread_state, "call", None)

    def pop_sequences(self) -> Tensor | None:
        """Return the token ids so far, if `generate` is making the next forward pass on this thread."""
        return vars(self._thread_state).pop("sequences", None)

    def remove(self) -> None:
        for name, override in self._previous_overrides.items():
            vars(self._model).pop(name, None)
            if override:
                setattr(self._model, name, override)

    def __getstate__(self) -> dict[str, Any]:
        return {"_model": self._model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _thread_state=threading.local(), _previous_overrides={})

    def _generate(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        inputs = args[0] if args else kwargs.get("inputs", kwargs.get("input_ids"))
        configs = (args[1] if len(args) > 1 else kwargs.get("generation_config"), self._model.generation_config)

        def get_option(name: str) -> Any:
            values = (getattr(config, name, None) for config in configs)
            return kwargs.get(name, next((value for value in values if value is not None), None))

        outer_call = self.get_call()
        call = self._thread_state.call = GenerateCall(
            inputs.shape[-1] if isinstance(inputs, Tensor) else None,
            is_guided=get_option("guidance_scale") not in (None, 1),
            may_reorder_rows=get_option("num_beams") not in (None, 1) or kwargs.get("custom_generate") is not None,
        )
        try:
            output = method(*args, **kwargs)
        finally:
            self._thread_state.call = outer_call
        if call.is_bypassed and call.sequences is not None:
            extend_history(call.cache, call.sequences, call.prompt_length or 0)
        return output

    def _prepare_inputs(self, method: Callable[..., Any], /, input_ids: Tensor, *args: Any, **kwargs: Any) -> Any:
        inputs = method(input_ids, *args, **kwargs)
        self._thread_state.sequences = input_ids
        if call := self.get_call():
            call.sequences = input_ids
        return inputs
