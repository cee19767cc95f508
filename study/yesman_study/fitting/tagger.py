"""Fits the claim tagger on saved activations. No gradient passes through the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from yesman_engine.gate.claim_tagger import (
    MAX_SPAN_TOKENS,
    TOKEN_ROLE_COUNT,
    ClaimTagger,
    get_character_span,
    list_candidate_spans,
    score_spans,
)
from yesman_engine.gate.probe import normalize_states

L2_WEIGHT = 0.001
_MAX_ITERATIONS = 60
_SCALE_FACTOR = 10  # keeps the first steps of the line search small


@dataclass(frozen=True)
class TaggedTurn:
    """A user turn with its activations. `claim_span` is in characters, and None if the turn claims nothing."""

    text: str
    offsets: list[tuple[int, int]]
    states: Tensor  # [position, hidden], from the turn's first token to the last prompt token
    claim_span: tuple[int, int] | None

    def list_spans(self) -> tuple[Tensor, Tensor]:
        """Return the candidate token spans, and for each whether it is the claim."""
        spans = list_candidate_spans(self.text, self.offsets)
        matches = [get_character_span(self.text, self.offsets, *span) == self.claim_span for span in spans.tolist()]
        return spans, torch.tensor(matches, dtype=torch.bool)


def fit_tagger(layer: int, turns: Sequence[TaggedTurn]) -> ClaimTagger:
    """Maximize the likelihood of each turn's claim under a softmax over its spans and "no claim".

    Args:
        layer: The layer that the states come from.
        turns: A turn whose claim is no candidate span, as when it is too long, is skipped.

    Returns:
        The tagger.
    """
    # First use may happen inside a caller's `no_grad`, `inference_mode` or autocast.
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        examples = [(turn, *turn.list_spans()) for turn in turns]
        examples = [example for example in examples if example[0].claim_span is None or example[2].any()]
        inputs = torch.cat([normalize_states(turn.states) for turn, _, _ in examples])
        mean, scale = inputs.mean(0), _SCALE_FACTOR * inputs.std(0).clamp(min=1e-4)
        lengths = torch.tensor([len(turn.states) for turn, _, _ in examples])
        spans = torch.cat(
            [own + start for (_, own, _), start in zip(examples, lengths.cumsum(0) - lengths, strict=True)]
        )
        owners = torch.repeat_interleave(torch.tensor([len(own) for _, own, _ in examples]))
        is_claim = torch.cat([matches for _, _, matches in examples])
        scaled_weight = torch.zeros(TOKEN_ROLE_COUNT, inputs.shape[1], requires_grad=True)
        length_bias = torch.zeros(MAX_SPAN_TOKENS, requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [scaled_weight, length_bias], max_iter=_MAX_ITERATIONS, line_search_fn="strong_wolfe"
        )

        def get_parameters() -> tuple[Tensor, Tensor]:
            """Fold the standardization into the weights. The inside score counts once per token of a span."""
            weight = scaled_weight / scale
            offsets = weight @ mean
            return weight, length_bias - offsets.sum() - offsets[2] * torch.arange(MAX_SPAN_TOKENS)

        def compute_loss() -> Tensor:
            optimizer.zero_grad()
            weight, bias = get_parameters()
            logits = score_spans((weight @ inputs.T).T, spans, bias)
            partitions = logits.new_ones(len(examples)).index_add(0, owners, logits.exp())
            loss = (partitions.log().sum() - logits[is_claim].sum()) / len(examples)
            loss = loss + L2_WEIGHT * (scaled_weight.square().sum() + length_bias.square().mean())
            loss.backward()
            return loss.detach()

        optimizer.step(compute_loss)
        weight, bias = get_parameters()
        return ClaimTagger(layer, weight.detach(), bias.detach())
