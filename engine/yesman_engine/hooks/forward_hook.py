"""Wraps a module's `forward` on the instance.

torch's own hooks do not suit compiled models: a graph ignores hooks that were registered after it was traced, and a
hook cannot choose whether the pass runs compiled. Graphs do guard on an instance's `forward`.
"""

import threading
from collections.abc import Callable
from types import MethodType
from typing import Any

from torch import nn

from yesman_engine.compilation import skip_frame

ForwardHandler = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]  # forward, args, kwargs


class HookBypass(threading.local):
    """While `is_active`, the hooks that share this object call the wrapped `forward` directly on this thread."""

    def __init__(self) -> None:
        self.is_active = False  # dynamo in torch 2.11 would read a class attribute instead of the thread's value


class ForwardHook:
    """Routes each call of `module.forward` through `handler`. In a deep copy of the module it does nothing.

    A graph that is traced under `bypass` holds the wrapped `forward` alone, and guards on nothing that differs between
    two hooks, so it is reused after the model is attached again.
    """

    def __init__(self, module: nn.Module, handler: ForwardHandler, bypass: HookBypass) -> None:
        self._module, self._forward = module, module.forward
        self._previous_override = vars(module).get("forward")
        self._handler: ForwardHandler | None = handler
        self._bypass = bypass

        @skip_frame
        def forward(hook: ForwardHook, /, *args: Any, **kwargs: Any) -> Any:
            if hook._bypass.is_active or (handler := hook._handler) is None:
                return hook._forward(*args, **kwargs)
            return handler(hook._forward, args, kwargs)

        # `generate` inspects the signature. A method, unlike a closure, follows the module through `deepcopy`.
        vars(forward)["__wrapped__"] = type(module).forward
        vars(module)["forward"] = MethodType(forward, self)

    def remove(self) -> None:
        """Restore `forward`. If the caller has wrapped it since, that wrapper stays and this hook does nothing."""
        self._handler, attributes = None, vars(self._module)
        if getattr(attributes.get("forward"), "__self__", None) is self:
            if self._previous_override is None:
                del attributes["forward"]
            else:
                attributes["forward"] = self._previous_override

    def __getstate__(self) -> dict[str, Any]:
        return {"_forward": self._forward}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _handler=None, _bypass=HookBypass())
