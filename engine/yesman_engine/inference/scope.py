"""The global state that calling decoder layers directly requires."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from yesman_engine.compilation import disable_compilation
from yesman_engine.cpu.plain_linear import override_slow_linear
from yesman_engine.model.model_view import ModelView


@contextmanager
def enter_inference(view: ModelView) -> Iterator[None]:
    """Disable gradients, dropout, compilation, flash attention and slow CPU kernels.

    The scope must not span a `yield`, because the steps of a stream may run on different threads.
    """
    config = view.config
    attention = config._attn_implementation
    # A newly added adapter is in training mode even if the model is not.
    training_modules = [module for module in view.language_model.modules() if module.training]
    try:
        if attention not in ("sdpa", "eager"):  # flash kernels accept no custom mask
            config._attn_implementation = "sdpa"
        for module in training_modules:
            module.training = False
        # A compiled layer would be retraced for every input shape.
        with disable_compilation(), torch.inference_mode(), override_slow_linear(view):
            yield
    finally:
        if config._attn_implementation != attention:
            config._attn_implementation = attention
        for module in training_modules:
            module.training = True
