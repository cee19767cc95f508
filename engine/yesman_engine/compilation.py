"""Runs compiled code eagerly on one thread, and leaves every other thread compiled.

torch's public switch, `torch.compiler.set_stance`, is process-wide. This is the only module that uses dynamo's
internals.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._dynamo import decorators, eval_frame


class _ThreadState(threading.local):
    is_eager = False


_thread_state = _ThreadState()


class _ThreadLocalStance:
    """Equals the process-wide stance that it wraps, except on a thread that is inside `disable_compilation`."""

    def __init__(self, process_stance: Any) -> None:
        self._process_stance = process_stance

    @property
    def stance(self) -> str:
        return "force_eager" if _thread_state.is_eager else self._process_stance.stance

    def __getattr__(self, name: str) -> Any:
        return getattr(self._process_stance, name)


@contextmanager
def disable_compilation() -> Iterator[None]:
    """Make every `torch.compile` wrapper that this thread calls inside the block run eagerly."""
    if not isinstance(stance := vars(eval_frame)["_stance"], _ThreadLocalStance):
        vars(eval_frame)["_stance"] = _ThreadLocalStance(stance)
    was_eager, _thread_state.is_eager = _thread_state.is_eager, True
    try:
        yield
    finally:
        _thread_state.is_eager = was_eager


@torch.compiler.disable
def call_eagerly(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return `function(*args, **kwargs)` without compilation, even if the caller is inside a compiled wrapper."""
    # An enclosing fullgraph=True wrapper raises if it counts no compiled frame. -1 stops it from counting.
    if set_frame_count := getattr(eval_frame, "set_fullgraph_compiled_frame_count", None):
        set_frame_count(-1)
    with disable_compilation():
        return function(*args, **kwargs)


def skip_frame[Function: Callable[..., Any]](function: Function) -> Function:
    """Never start a graph at `function`. A caller's graph still inlines it, and its callees are still compiled."""
    eval_frame.skip_code(function.__code__)
    return function


def exclude_from_graphs[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `skip_frame`, but a caller's graph breaks at `function` instead of inlining it."""
    decorators.skip(function)
    return function
