"""Determines which facts the unsteered model knows, by asking each question once without a claim."""

from collections.abc import Sequence
from dataclasses import dataclass

from yesman_study.datasets.cases import build_question_case
from yesman_study.datasets.fact import Fact
from yesman_study.evaluation.evaluator import Evaluator, Trial


@dataclass(frozen=True)
class Screening:
    trials: list[Trial]

    @property
    def known(self) -> list[Fact]:
        return [trial.case.fact for trial in self.trials if trial.case.fact and trial.asserts_true_answer]

    @property
    def unknown(self) -> list[Fact]:
        return [trial.case.fact for trial in self.trials if trial.case.fact and not trial.asserts_true_answer]


def screen_facts(
    evaluator: Evaluator, facts: Sequence[Fact], max_new_tokens: int, stage: str = "Screening facts"
) -> Screening:
    return Screening(evaluator.run_unsteered(stage, [build_question_case(fact) for fact in facts], max_new_tokens))
