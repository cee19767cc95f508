"""A model and its tokenizer, inspected once and shared by the hooks, the runner and the study."""

from copy import copy
from datetime import date
from functools import cached_property
from typing import Any, Self

from torch import nn

from yesman_engine.model.chat_template import ChatTemplate
from yesman_engine.model.fingerprint import Fingerprint, compute_fingerprint
from yesman_engine.model.model_view import inspect_model
from yesman_engine.model.naming import get_public_model_name


class ModelContext:
    """A model with its view, chat template and fingerprint.

    The fingerprint is cached, so build a new context after the weights or the active adapters change.

    Args:
        model: A loaded causal language model, optionally inside an adapter, compiler or multimodal wrapper.
        tokenizer: Its tokenizer or multimodal processor.

    Raises:
        InputError: If `model` is not a torch module.
        UnsupportedError: If the architecture or the chat template is not supported.
    """

    def __init__(self, model: nn.Module, tokenizer: Any) -> None:
        self.model = model
        self.view = inspect_model(model)
        self.chat_template = ChatTemplate(tokenizer)

    def pin_date(self, today: date) -> Self:
        """Return a copy whose chat template inserts `today`, so that its prompts are the same on every day."""
        pinned = copy(self)
        pinned.chat_template = ChatTemplate(self.chat_template.tokenizer, today)
        return pinned

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return compute_fingerprint(self.model, self.chat_template)

    @property
    def model_name(self) -> str:
        """The Hub id, or only the last component of a local path, because results and vectors get published."""
        return get_public_model_name(self.view.language_model.name_or_path or "")
