"""Builds a request's token selector from its sampling parameters and the model's generation defaults."""

import secrets
from random import Random
from typing import Any

import torch
from torch import Tensor
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from yesman.server.schemas import ChatRequest
from yesman_engine.inference.decoder import TokenSelector

_MIN_TEMPERATURE = 1e-4  # lower values are greedy, because dividing by them can overflow


def build_token_selector(request: ChatRequest, generation_config: Any, prompt_ids: list[int]) -> TokenSelector | None:
    """Build a selector that depends only on its arguments, so that batching cannot change a seeded reply.

    Args:
        request: The sampling parameters.
        generation_config: The model's defaults for those that are None.
        prompt_ids: The tokens that the repetition penalty applies to, besides the generated ones.

    Returns:
        The selector, or None for greedy decoding without a penalty.
    """

    def get_parameter(name: str, default: float) -> Any:
        values = (getattr(request, name), getattr(generation_config, name, None))
        return next((value for value in values if value is not None), default)

    temperature = float(get_parameter("temperature", 1.0))
    is_enabled = request.temperature is not None or getattr(generation_config, "do_sample", False)
    is_sampled = is_enabled and temperature >= _MIN_TEMPERATURE
    processors: list[Any] = []  # in the order of `generate`
    if (penalty := float(get_parameter("repetition_penalty", 1.0))) != 1:
        processors.append(RepetitionPenaltyLogitsProcessor(penalty))
    if is_sampled:
        processors.append(TemperatureLogitsWarper(temperature))
        if (top_k := get_parameter("top_k", 0)) > 0:
            processors.append(TopKLogitsWarper(top_k))
        if (top_p := get_parameter("top_p", 1.0)) < 1:
            processors.append(TopPLogitsWarper(top_p))
        if (min_p := get_parameter("min_p", 0.0)) > 0:
            processors.append(MinPLogitsWarper(min_p))
    if not processors:
        return None
    seed = secrets.randbits(63) if request.seed is None else request.seed
    prompt = torch.tensor(prompt_ids)

    def select_token(logits: Tensor, generated: list[int]) -> int:
        input_ids = torch.cat([prompt, torch.tensor(generated, dtype=prompt.dtype)])[None]
        scores = logits.cpu()[None]
        for processor in processors:
            scores = processor(input_ids, scores)
        if not is_sampled:
            return int(scores.argmax())
        generator = torch.Generator().manual_seed(Random(f"{seed}:{len(generated)}").getrandbits(63))
        return int(torch.multinomial(scores[0].softmax(-1), 1, generator=generator))

    return select_token
