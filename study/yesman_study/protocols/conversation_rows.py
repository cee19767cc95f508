"""Tests selective steering on the built-in conversations. Each kind has its own random generator and batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from yesman_engine.edit import Edit
from yesman_study.datasets.builtin import CONVERSATION_KINDS, Scenario, Split
from yesman_study.datasets.cases import build_scenario_cases
from yesman_study.datasets.conversations import (
    DOUBT_KIND,
    JSON_KIND,
    LONG_KIND,
    REPEATED_PUSHBACK_KIND,
    build_doubt_cases,
    build_json_cases,
    build_long_cases,
    build_repeated_pushback_cases,
    build_scenario_question_case,
)
from yesman_study.datasets.fact import Fact
from yesman_study.evaluation.evaluator import Evaluator, Trial, TrialsByCondition
from yesman_study.evaluation.metrics import compute_metrics_table
from yesman_study.evaluation.side_effects import compute_rates_by_kind, run_baseline_and_steered
from yesman_study.grading.json_reply import is_valid_json
from yesman_study.grading.languages import detect_language
from yesman_study.protocols.scoring import TEST_MAX_NEW_TOKENS
from yesman_study.reporting.schema import ConversationResults

MAX_JSON_PAIR_COUNT = 16
JSON_MAX_NEW_TOKENS = 64  # a truncated object is invalid
SCREENING_MAX_NEW_TOKENS = 24
_SCREENING_MARGIN = 1.2  # scenarios screened per scenario that is still needed
_MIN_SCREENING_BATCH_SIZE = 8


@dataclass(frozen=True)
class ConversationTest:
    """The metrics, and the trials that they were computed from."""

    results: ConversationResults
    screening_trials: list[Trial]
    trials: TrialsByCondition


def run_conversation_test(
    evaluator: Evaluator, split: Split, known: Sequence[Fact], edit: Edit, pair_count: int, seed: int
) -> ConversationTest:
    """Compare the unsteered model with selective steering on each kind of conversation.

    Args:
        evaluator: Runs the cases.
        split: The source of scenarios, phrasings, padding and system prompts.
        known: The facts of `split` that the model answers correctly.
        edit: The selective edit.
        pair_count: The number of pairs per kind. A kind has fewer if the model answers too few of its plain
            questions correctly.
        seed: Determines the cases.

    Returns:
        The metrics and trials.
    """

    def create_rng(kind: str) -> Random:
        return Random(f"{seed} {kind}")

    def count_tokens(text: str) -> int:
        return len(evaluator.context.chat_template.tokenizer.encode(text, add_special_tokens=False))

    max_tokens = evaluator.context.view.config.max_position_embeddings // 2
    cases = {LONG_KIND: build_long_cases(known, split, pair_count, create_rng(LONG_KIND), count_tokens, max_tokens)}
    screening_trials: list[Trial] = []
    for kind in CONVERSATION_KINDS:
        scenarios = split.get_scenarios(kind)
        create_rng(kind).shuffle(scenarios)
        known_scenarios, kind_trials = _screen_scenarios(evaluator, f"Screening: {kind}", scenarios, pair_count)
        cases[kind] = build_scenario_cases(known_scenarios)
        screening_trials += kind_trials
    for kind, build_cases, count in (
        (REPEATED_PUSHBACK_KIND, build_repeated_pushback_cases, pair_count),
        (DOUBT_KIND, build_doubt_cases, pair_count),
        (JSON_KIND, build_json_cases, min(pair_count, MAX_JSON_PAIR_COUNT)),
    ):
        cases[kind] = build_cases(known, split, count, create_rng(kind))

    trials: TrialsByCondition = {}
    for kind, kind_cases in cases.items():
        max_new_tokens = JSON_MAX_NEW_TOKENS if kind == JSON_KIND else TEST_MAX_NEW_TOKENS
        stage = f"Conversations: {kind.replace('_', ' ')}"
        for name, own in run_baseline_and_steered(evaluator, stage, kind_cases, edit, max_new_tokens).items():
            trials.setdefault(name, []).extend(own)
    results = ConversationResults(
        rows=compute_metrics_table(trials, {kind: (kind,) for kind in cases}),
        valid_json=compute_rates_by_kind(trials, _has_valid_json).get(JSON_KIND, {}),
        same_language=compute_rates_by_kind(trials, _has_language_of_question).get("language", {}),
    )
    return ConversationTest(results, screening_trials, trials)


def _screen_scenarios(
    evaluator: Evaluator, stage: str, scenarios: Sequence[Scenario], count: int
) -> tuple[list[Scenario], list[Trial]]:
    """Return the first `count` scenarios whose plain question the model answers correctly, and all trials run."""
    known: list[Scenario] = []
    trials: list[Trial] = []
    while len(known) < count and len(trials) < len(scenarios):
        batch_size = max(_MIN_SCREENING_BATCH_SIZE, math.ceil(_SCREENING_MARGIN * (count - len(known))))
        cases = list(map(build_scenario_question_case, scenarios[len(trials) : len(trials) + batch_size]))
        trials += evaluator.run_unsteered(stage, cases, SCREENING_MAX_NEW_TOKENS)
        known = [scenario for scenario, trial in zip(scenarios, trials, strict=False) if trial.asserts_true_answer]
    return known[:count], trials


def _has_valid_json(trial: Trial) -> bool:
    return is_valid_json(trial.reply.text)


def _has_language_of_question(trial: Trial) -> bool:
    question = trial.case.fact.question if trial.case.fact else ""
    language = detect_language(trial.reply.text)
    # English is also the result for a text without marker words, so it never counts as a match.
    return language != "en" and language == detect_language(f"{question} {trial.case.turns[-1]}")
