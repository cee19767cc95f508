"""The options and the models that the rows share. Each model is loaded when a row first needs it."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from baseline import TransformersBaseline
from torch import nn
from transformers import AutoModelForCausalLM

from speed_rows.prompts import WARM_UP_CLAIM, PromptSampler
from yesman import load_model, load_steering
from yesman.bound import BoundSteering
from yesman_engine.inference.runner import Request, Runner
from yesman_engine.inference.speculative import DRAFT_MODELS
from yesman_engine.model.loading import DRAFT_MODEL_IDS, INT8, load_config, load_tokenizer, select_device, select_dtype

MAX_NEW_TOKENS = 48


class BenchmarkContext:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.prompts = PromptSampler(args.seed)
        self.device = select_device()
        config = load_config(args.model, dtype=args.dtype)
        self.precision = str(select_dtype(self.device, args.dtype, config)).removeprefix("torch.")
        self.baseline_precision = "float32" if self.precision == INT8 else self.precision
        self.draft_model_name = args.draft_model or DRAFT_MODEL_IDS.get(args.model)
        self.model_options = ["--model", args.model, "--vector", args.vector, "--dtype", args.dtype]
        self.steering = load_steering(args.vector)

    def scale_count(self, count: int) -> int:
        return max(1, round(count * self.args.scale))

    @cached_property
    def bound(self) -> BoundSteering:
        """The model as `load_model` returns it, with the recall examples already computed."""
        bound = self.steering.bind(*load_model(self.args.model, dtype=self.args.dtype, draft=False))
        bound.read(WARM_UP_CLAIM)
        return bound

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.bound.context)

    @cached_property
    def baseline(self) -> TransformersBaseline:
        """The model as transformers returns it."""
        baseline = TransformersBaseline(self.load_stock_model(self.args.model), load_tokenizer(self.args.model))
        baseline.generate_replies([Request("Warm up.")], 2, 1)
        return baseline

    @cached_property
    def draft_model(self) -> nn.Module | None:
        is_default = self.precision != INT8 and not self.args.no_draft
        if not (is_default or self.args.draft_model) or not self.draft_model_name or self.device.type != "cpu":
            return None
        return load_model(self.draft_model_name, dtype=self.args.dtype, draft=False)[0]

    def load_stock_model(self, name: str) -> nn.Module:
        return AutoModelForCausalLM.from_pretrained(name, dtype=self.baseline_precision, device_map=self.device)

    @contextmanager
    def use_draft_model(self, draft_model: nn.Module | None) -> Iterator[None]:
        """Outside this block, streams use n-gram drafts only."""
        if draft_model:
            DRAFT_MODELS[self.bound.context.model] = draft_model
        try:
            yield
        finally:
            DRAFT_MODELS.pop(self.bound.context.model, None)
