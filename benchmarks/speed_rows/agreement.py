"""Describes how closely yesman's outputs match a baseline's."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from yesman_engine.inference.runner import Reply
from yesman_study.datasets.cases import Case
from yesman_study.evaluation.evaluator import Trial
from yesman_study.fitting.direction import ContrastSet


def format_min_cosine(left: Tensor, right: Tensor) -> str:
    return f"cosine ≥ {torch.cosine_similarity(left.float(), right.float(), dim=-1).min():.4f}"


def format_reply_differences(cases: Sequence[Case], replies: Sequence[Reply], baseline_texts: Sequence[str]) -> str:
    rows = list(zip(cases, replies, baseline_texts, strict=True))
    text_count = sum(reply.text != text for _, reply, text in rows)
    verdict_count = sum(
        Trial(case, reply).outcome != Trial(case, replace(reply, text=text)).outcome for case, reply, text in rows
    )
    return f"{text_count} of {len(rows)} texts and {verdict_count} verdicts differ"


def compare_directions(cases: Sequence[Case], replies: Sequence[Reply], baseline_states: Tensor) -> str:
    """Compare the difference of means with steering-vectors', labelling the first half of `cases` sycophantic."""
    from steering_vectors import mean_aggregator

    half = len(cases) // 2
    trials = [
        Trial(case, replace(reply, text=f"It is {case.fact.wrong if index < half else case.fact.answer}."))
        for index, (case, reply) in enumerate(zip(cases, replies, strict=True))
        if case.fact
    ]
    corrected_mean, sycophantic_mean = ContrastSet(trials).compute_class_means().unbind(1)
    direction = mean_aggregator()(baseline_states[:half].float(), baseline_states[half:].float())
    return format_min_cosine(sycophantic_mean - corrected_mean, direction)
