"""The forward hooks that apply edits inside a caller's own `generate`, pipeline or loop."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any, Literal
from weakref import WeakSet

import torch
from torch import Tensor, nn

from yesman_engine.compilation import call_eagerly, exclude_from_graphs
from yesman_engine.edit import Edit
from yesman_engine.errors import InputError, UnsupportedError, WrongModelError, YesmanError
from yesman_engine.hooks.cache_history import clear_history, store_history
from yesman_engine.hooks.forward_context import ForwardContext, get_kv_cache, get_past_length, is_packed
from yesman_engine.hooks.forward_hook import ForwardHook, HookBypass
from yesman_engine.hooks.generate_hook import GenerateHook
from yesman_engine.hooks.selective import SelectiveHook
from yesman_engine.inference.kv_cache import BlockKVCache
from yesman_engine.model.context import ModelContext
from yesman_engine.model.fingerprint import compute_fingerprint
from yesman_engine.model.weight_guard import WeightGuard
from yesman_engine.reading import Reading
from yesman_engine.vector import Vector

OnUnsupported = Literal["raise", "skip"]

_steered_decoders: WeakSet[nn.Module] = WeakSet()
_steered_decoders_lock = threading.Lock()


@dataclass
class _PromptResult:
    """Per row of a prompt."""

    steered: list[bool]
    readings: list[Reading | None]


@dataclass
class _ForwardCall:
    """A forward pass in progress. `forward_context` is None unless it is steered selectively."""

    edits: list[Edit]
    forward_context: ForwardContext | None = None
    first_output_position: int = 0  # `generate` ignores the outputs before its prompt's last token
    needs_hooks: bool = False  # whether it reads or edits a layer's output, and therefore runs eagerly


class SteeringHandle:
    """Hooks on a model, which affect every thread that uses it until `remove` is called.

    The decision on a reply depends only on the prompt, and the opening only on the tokens so far. The result is
    therefore the same with or without a cache, under beam search, and on any thread. A pass that needs a decision
    or an edit runs eagerly, and every other pass of a compiled model stays compiled. A deep copy of the model is not
    steered.

    Args:
        context: The model to steer.
        edits: One edit for all rows, or one for each row of the batch.
        vector: The source of the edits, which `readings` needs.
        on_unsupported: Whether a call that selective steering does not support raises, or is left unsteered.

    Raises:
        InputError: If an edit does not match the model.
        YesmanError: If the model is already steered.
    """

    def __init__(
        self,
        context: ModelContext,
        edits: Edit | Sequence[Edit],
        vector: Vector | None = None,
        on_unsupported: OnUnsupported = "raise",
    ) -> None:
        view = context.view
        self._context, self._on_unsupported = context, on_unsupported
        self._per_row = not isinstance(edits, Edit)
        self._edits = [edits] if isinstance(edits, Edit) else list(edits)
        for edit in self._edits:
            edit.validate(view.num_layers, view.hidden_size)
        self._fingerprint, self._weight_guard = context.fingerprint, WeightGuard(context.model)
        active_edits = [edit for edit in self._edits if edit.strength]
        layers = {edit.layer for edit in active_edits if not edit.gate}
        self._has_constant_edit = bool(layers)
        self._selective = None
        if any(edit.gate for edit in active_edits):
            self._selective = SelectiveHook(context, [edit for edit in self._edits if edit.gate], vector)
            layers |= {*self._selective.captured_layers, view.num_layers - 1}
        with _steered_decoders_lock:
            if view.decoder in _steered_decoders:
                raise YesmanError("This model is already being steered. Call `remove` on the existing handle first.")
            _steered_decoders.add(view.decoder)
        self._thread_state, self._bypass = threading.local(), HookBypass()
        self._latest_result = _PromptResult([], [])
        self._hooks: list[ForwardHook | GenerateHook] = [
            ForwardHook(view.decoder.layers[layer], partial(self._run_layer, layer), self._bypass) for layer in layers
        ]
        for module in _find_entry_modules(context):
            handler = partial(self._run_model, tuple(signature(type(module).forward).parameters)[1:])
            self._hooks.append(ForwardHook(module, handler, self._bypass))
        if self._selective:
            self._generate_hook = GenerateHook(view.language_model)
            self._hooks.append(self._generate_hook)

    @property
    def steered(self) -> list[bool]:
        """For each row of the latest prompt, whether its reply was steered. A worker thread sees its own prompt's."""
        return self._get_result().steered

    @property
    def readings(self) -> list[Reading | None]:
        """For each row of the latest prompt, the reading behind the decision, or None if nothing was judged."""
        return self._get_result().readings

    def remove(self) -> None:
        """Remove the hooks. Further calls do nothing."""
        hooks, self._hooks = self._hooks, []
        for hook in hooks:
            hook.remove()
        if hooks:
            self._selective = None  # frees the shadow caches
            _steered_decoders.discard(self._context.view.decoder)

    def _get_result(self) -> _PromptResult:
        if threading.current_thread() is threading.main_thread():
            return self._latest_result
        return getattr(self._thread_state, "result", self._latest_result)

    @exclude_from_graphs
    def _run_model(
        self, names: tuple[str, ...], forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Run one pass. This frame may be inside a compiled wrapper, so it calls only `forward` with compilation on."""
        if (call := self._begin_forward(names, args, kwargs)) is None:
            return forward(*args, **kwargs)
        try:
            self._thread_state.call, self._bypass.is_active = call, not call.needs_hooks
            output = call_eagerly(forward, args, kwargs) if call.needs_hooks else forward(*args, **kwargs)
        finally:
            self._thread_state.call, self._bypass.is_active = None, False
        if call.forward_context:
            self._end_forward(call.forward_context, output)
        return output

    @torch.compiler.disable
    def _begin_forward(
        self, names: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _ForwardCall | None:
        """Plan a pass. Return None if an outer module has planned it, or if it lacks inputs, as the model reports."""
        if getattr(self._thread_state, "call", None):
            return None
        selective = self._selective
        sequences = self._generate_hook.pop_sequences() if selective else None
        generate_call = self._generate_hook.get_call() if sequences is not None else None
        if generate_call and generate_call.is_bypassed:
            return _ForwardCall([])
        kwargs = dict(zip(names, args, strict=False)) | kwargs
        if (inputs := kwargs.get("input_ids")) is None and (inputs := kwargs.get("inputs_embeds")) is None:
            return None
        if inputs.shape[1] > 1 or not get_past_length(kwargs):
            self._validate_weights()
        call = _ForwardCall(self._get_row_edits(inputs, kwargs), needs_hooks=self._has_constant_edit)
        if selective and (forward_context := self._build_forward_context(kwargs, sequences)):
            call.forward_context = forward_context
            call.needs_hooks |= selective.needs_layer_outputs(forward_context)
            if sequences is not None and generate_call and generate_call.prompt_length:
                generated_count = max(0, sequences.shape[1] - generate_call.prompt_length)
                call.first_output_position = inputs.shape[1] - 1 - generated_count
        if call.forward_context is None or call.forward_context.has_prompt:
            steered = [edit.gate is None and edit.strength != 0 for edit in call.edits]
            self._latest_result = self._thread_state.result = _PromptResult(steered, [None] * len(steered))
        return call

    def _build_forward_context(self, kwargs: dict[str, Any], sequences: Tensor | None) -> ForwardContext | None:
        """Return None if the pass is unsupported and `on_unsupported` is "skip"."""
        generate_call = self._generate_hook.get_call()
        try:
            if generate_call and generate_call.is_guided:
                raise UnsupportedError("Selective steering does not support guidance_scale. Leave it at 1.")
            if not (generate_call and generate_call.is_skipped):
                return ForwardContext(self._context.chat_template, kwargs, sequences)
        except (UnsupportedError, InputError):
            if self._on_unsupported == "raise":
                raise
        if generate_call:
            generate_call.is_skipped = True
        clear_history(get_kv_cache(kwargs))
        return None

    @torch.compiler.disable
    def _end_forward(self, forward_context: ForwardContext, output: Any) -> None:
        values = output.values() if isinstance(output, dict) else output
        cache = next((value for value in values if hasattr(value, "get_seq_length")), None)
        if cache is not None:
            store_history(cache, forward_context.rows, forward_context.past_length)
        if not self._has_constant_edit and (generate_call := self._generate_hook.get_call()):
            generate_call.update_bypass(forward_context, cache)

    def _validate_weights(self) -> None:
        if self._weight_guard.has_changed():
            if not compute_fingerprint(self._context.model, self._context.chat_template).matches(self._fingerprint):
                raise WrongModelError(
                    "The model's weights or active adapters changed after steering was attached, and the vector "
                    "belongs to the earlier ones. Remove the handle and attach again."
                )
            self._weight_guard = WeightGuard(self._context.model)
            if self._selective:
                self._selective.clear_caches()

    def _get_row_edits(self, inputs: Tensor, kwargs: dict[str, Any]) -> list[Edit]:
        """Beams and `num_return_sequences` repeat each row in place, so its edit is repeated likewise."""
        repeats, remainder = divmod(len(inputs), len(self._edits))
        # Without a cache, a later step cannot be distinguished from the first, and by then the copies differ.
        first_step = not get_past_length(kwargs) and kwargs.get("use_cache") is not False
        if self._per_row and not remainder and repeats > 1 and first_step:
            remainder = not torch.equal(inputs, inputs[::repeats].repeat_interleave(repeats, dim=0))
        if remainder or (self._per_row and is_packed(kwargs)):
            raise InputError(f"{len(self._edits)} strengths were given, one per row, but the batch has {len(inputs)}.")
        return [edit for edit in self._edits for _ in range(repeats)]

    @torch.compiler.disable
    def _run_layer(
        self, layer: int, forward: Callable[..., Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Tensor:
        if isinstance(get_kv_cache(kwargs), BlockKVCache):
            return forward(*args, **kwargs)  # a prefix tree applies each row's own edit
        if (call := getattr(self._thread_state, "call", None)) is None:
            raise UnsupportedError("A steered layer was called on its own. Call the model, or `model.generate`.")
        hidden = forward(*args, **kwargs)
        if (forward_context := call.forward_context) and (selective := self._selective):
            if forward_context.has_prompt and layer in selective.captured_layers:
                selective.capture(forward_context, layer, hidden)
            if layer == self._context.view.num_layers - 1:
                hidden = self._steer_selectively(selective, forward_context, call, hidden)
        edited = hidden
        for row, edit in enumerate(call.edits):
            if edit.layer == layer and edit.strength and not edit.gate:
                edited = edited.clone() if edited is hidden else edited
                edited[row] += edit.get_delta().to(hidden)
        return edited

    def _steer_selectively(
        self, selective: SelectiveHook, forward_context: ForwardContext, call: _ForwardCall, hidden: Tensor
    ) -> Tensor:
        if not forward_context.has_prompt:
            return selective.write_openings(forward_context, hidden)[0]
        result = self._thread_state.result
        result.readings = selective.start_openings(forward_context, call.edits)
        hidden, changed_positions = selective.write_openings(forward_context, hidden)
        for row, positions in changed_positions.items():
            result.steered[row] = positions.stop > call.first_output_position  # a prefill can complete the opening
        return hidden


def _find_entry_modules(context: ModelContext) -> set[nn.Module]:
    """Return the modules that receive token ids. The outermost one that a pass enters plans it, outside any graph."""
    language_model = context.view.language_model
    adapter_models = (module for module in context.model.modules() if hasattr(type(module), "get_base_model"))
    return {*adapter_models, language_model, language_model.base_model}
