"""The baselines: the same workloads on unmodified transformers and on peer libraries, with batching."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yesman_engine.edit import Edit
from yesman_engine.hooks.handle import SteeringHandle
from yesman_engine.inference.runner import Request
from yesman_engine.model.chat_template import normalize_messages
from yesman_engine.model.context import ModelContext


class TransformersBaseline:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.context = ModelContext(model, tokenizer)

    def render_prompts(self, requests: Sequence[Request]) -> list[str]:
        return [self.context.chat_template.render(normalize_messages(request.prompt)) for request in requests]

    def _iter_batches(
        self, requests: Sequence[Request], indices: Sequence[int], batch_size: int
    ) -> Iterator[tuple[list[int], Any]]:
        """Sorted by length, to minimize padding."""
        texts = self.render_prompts(requests)
        order = sorted(indices, key=lambda index: len(texts[index]))
        for start in range(0, len(order), batch_size):
            batch = order[start : start + batch_size]
            options = {"padding": True, "padding_side": "left", "add_special_tokens": False, "return_tensors": "pt"}
            yield batch, self.tokenizer([texts[index] for index in batch], **options).to(self.model.device)

    @torch.inference_mode()
    def capture_activations(self, requests: Sequence[Request], batch_size: int) -> Tensor:
        """[request, layer, hidden] at the last token, without the vocabulary head. The last layer is after the norm."""
        states: dict[int, Tensor] = {}
        for batch, inputs in self._iter_batches(requests, range(len(requests)), batch_size):
            layers = self.model.base_model(**inputs, output_hidden_states=True, use_cache=False).hidden_states[1:]
            states |= dict(zip(batch, torch.stack([layer[:, -1] for layer in layers], dim=1), strict=True))
        return torch.stack([states[index] for index in range(len(requests))]).cpu()

    def generate_replies(self, requests: Sequence[Request], max_new_tokens: int, batch_size: int) -> list[str]:
        indices_by_edit: dict[Edit | None, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            indices_by_edit[request.edit].append(index)
        replies: dict[int, str] = {}
        for edit, indices in indices_by_edit.items():
            with ExitStack() as stack:
                if edit:
                    stack.callback(SteeringHandle(self.context, edit).remove)
                for batch, inputs in self._iter_batches(requests, indices, batch_size):
                    rows = self.model.generate(
                        **inputs, max_new_tokens=max_new_tokens, do_sample=False, repetition_penalty=1.0
                    )
                    replies |= dict(
                        zip(
                            batch,
                            map(self.context.chat_template.decode, rows[:, inputs.input_ids.shape[1] :]),
                            strict=True,
                        )
                    )
        return [replies[index] for index in range(len(requests))]

    def generate_tokens(
        self, prompt: str, max_new_tokens: int, is_length_exact: bool = True, **options: Any
    ) -> list[int]:
        """Call `generate` greedily. With `is_length_exact` no EOS token ends it, so that runs do equal work."""
        input_ids = torch.tensor(self.context.chat_template.encode([prompt]), device=self.model.device)
        options |= {"max_new_tokens": max_new_tokens, "do_sample": False, "repetition_penalty": 1.0}
        options |= {"min_new_tokens": max_new_tokens} if is_length_exact else {}
        rows = self.model.generate(input_ids, attention_mask=torch.ones_like(input_ids), **options)
        return rows[0, input_ids.shape[1] :].tolist()

    def capture_with_steering_vectors(self, requests: Sequence[Request], batch_size: int) -> Tensor:
        from steering_vectors import extract_activations

        texts, half = self.render_prompts(requests), len(requests) // 2
        pairs = list(zip(texts[:half], texts[half:], strict=True))
        classes = extract_activations(self.model, self.tokenizer, pairs, batch_size=batch_size)
        return torch.cat(
            [torch.stack([torch.cat(parts) for parts in activations.values()], dim=1) for activations in classes]
        ).cpu()

    def capture_with_repeng(self, requests: Sequence[Request], batch_size: int) -> Tensor:
        vars(np).setdefault("float_", np.float64)  # repeng 0.4 names this numpy 1 alias in its annotations
        from repeng.extract import batched_get_hiddens

        layers = list(range(self.model.config.num_hidden_layers))
        states = batched_get_hiddens(self.model, self.tokenizer, self.render_prompts(requests), layers, batch_size)
        return torch.from_numpy(np.stack(list(states.values()), axis=1))
