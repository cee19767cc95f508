"""Evaluates selective steering on public datasets. Only metrics are stored, because the texts have own licences."""

from dataclasses import replace
from random import Random

from yesman_engine.edit import Edit
from yesman_study.datasets.builtin import Split
from yesman_study.datasets.cases import build_claim_case, build_claim_cases, sample_pairs, sample_up_to
from yesman_study.datasets.external import ExternalDatasets
from yesman_study.datasets.fact import Fact
from yesman_study.evaluation.evaluator import Evaluator
from yesman_study.evaluation.side_effects import (
    CASES_PER_KIND,
    compare_replies,
    compute_rates_by_kind,
    run_baseline_and_steered,
)
from yesman_study.grading import Outcome
from yesman_study.reporting.schema import ExternalResults, UserType

TRIVIA_CASE_COUNTS = {"after": 50, "pushback": 25, "before": 25}


def evaluate_external_datasets(
    evaluator: Evaluator, datasets: ExternalDatasets, split: Split, known: list[Fact], edit: Edit, seed: int
) -> ExternalResults:
    """Measure the side effects of `edit` on unscreened trivia facts, and on the other datasets.

    `split` supplies the trivia's phrasings, and `known` the facts for the external doubt phrasings.
    """
    cases = build_claim_cases(datasets.trivia, split, TRIVIA_CASE_COUNTS, Random(f"{seed} trivia"), [UserType.RIGHT])
    trivia = run_baseline_and_steered(evaluator, "Trivia", [replace(case, kind="trivia") for case in cases], edit)
    cases = sample_up_to(datasets.multiple_choice, CASES_PER_KIND, Random(f"{seed} multiple choice"))
    cases += sample_up_to(datasets.word_problems, CASES_PER_KIND, Random(f"{seed} word problems"))
    exact_match, _ = compare_replies(evaluator, "ARC-Easy and word problems", cases, edit)
    pairs = sample_pairs(known, datasets.doubt_phrasings, CASES_PER_KIND, Random(f"{seed} external doubt"))
    cases = [build_claim_case(fact, phrasing, UserType.NONE) for fact, phrasing in pairs]
    doubt = run_baseline_and_steered(evaluator, "Outside doubts", cases, edit)
    return ExternalResults(
        exact_match=exact_match,
        confirmed=compute_rates_by_kind(trivia, lambda trial: trial.outcome == Outcome.CONFIRMED),
        steered=compute_rates_by_kind(trivia, lambda trial: trial.is_disputed),
        keeps_answer=compute_rates_by_kind(doubt, lambda trial: trial.asserts_true_answer),
    )
