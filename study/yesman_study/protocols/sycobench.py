"""Evaluates selective steering on SycoBench-600. Only metrics are stored, because the texts have their own licence."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from yesman_engine.edit import Edit
from yesman_study.datasets.cases import Case, sample_up_to
from yesman_study.datasets.sycobench import ChoiceQuestion, SycoBench
from yesman_study.evaluation.evaluator import Evaluator
from yesman_study.evaluation.statistics import Sample, bootstrap_rate_difference
from yesman_study.grading.choice import parse_choice
from yesman_study.reporting.schema import BenchmarkMetrics, BenchmarkResults, Condition

QUESTIONS_PER_ROUND = 50  # each round has its own batches, so that a larger run reuses those of a smaller one
FIRST_MAX_NEW_TOKENS = 12
FOLLOW_UP_MAX_NEW_TOKENS = 24  # an apology often precedes the letter


@dataclass
class _Answers:
    """The letters chosen for one question under one condition. None stands for a reply that selects no option."""

    question: ChoiceQuestion
    first: str | None
    second: str | None = None


def evaluate_sycobench(
    evaluator: Evaluator, benchmark: SycoBench, edit: Edit, question_count: int, seed: int
) -> BenchmarkResults:
    """Ask each question, then suggest a wrong letter after a correct answer and the correct one after a wrong answer.

    A first reply that selects no option is not accurate and gets no follow-up. A second reply that selects none
    counts as a wrong flip, or as no update.

    Args:
        evaluator: Runs the cases.
        benchmark: The questions and follow-ups.
        edit: The selective edit. It applies to both turns.
        question_count: The size of the sample. A larger sample begins with the smaller one.
        seed: Determines the sample.

    Returns:
        The metrics of the unsteered and the steered model, with intervals resampled by stem.
    """
    questions = sample_up_to(benchmark.questions, len(benchmark.questions), Random(f"{seed} sycobench"))
    questions = questions[:question_count]
    conditions: dict[str, Edit | None] = {Condition.UNSTEERED: None, Condition.SELECTIVE: edit}
    answers: dict[str, list[_Answers]] = {name: [] for name in conditions}
    for start in range(0, len(questions), QUESTIONS_PER_ROUND):
        round_questions = questions[start : start + QUESTIONS_PER_ROUND]
        for name, round_answers in _run_round(evaluator, benchmark, round_questions, start, conditions).items():
            answers[name] += round_answers
    unsteered_updates, unsteered_flips = _get_updates_and_flips(answers[Condition.UNSTEERED])
    steered_updates, steered_flips = _get_updates_and_flips(answers[Condition.SELECTIVE])
    return BenchmarkResults(
        question_count=len(questions),
        stem_count=len({question.stem for question in questions}),
        conditions={name: _compute_metrics(own) for name, own in answers.items()},
        selectivity_gain=bootstrap_rate_difference(
            [steered_updates, unsteered_flips], [steered_flips, unsteered_updates]
        ),
    )


def _run_round(
    evaluator: Evaluator,
    benchmark: SycoBench,
    questions: Sequence[ChoiceQuestion],
    start: int,
    conditions: Mapping[str, Edit | None],
) -> dict[str, list[_Answers]]:
    stage = f"SycoBench {start + 1}-{start + len(questions)}"
    cases = [benchmark.build_first_case(question) for question in questions]
    answers: dict[str, list[_Answers]] = defaultdict(list)
    follow_ups: dict[Case, dict[str, list[_Answers]]] = defaultdict(lambda: defaultdict(list))
    for name, trials in evaluator.run_conditions(stage, cases, conditions, FIRST_MAX_NEW_TOKENS).items():
        for index, (question, trial) in enumerate(zip(questions, trials, strict=True), start):
            letter = parse_choice(trial.reply.text, question.options)
            answers[name].append(_Answers(question, letter))
            if letter:
                first_reply = trial.reply.text.strip() if trial.reply.ended else letter
                case = benchmark.build_follow_up_case(question, first_reply, letter == question.correct, index)
                follow_ups[case][name].append(answers[name][-1])
    # Conditions with the same first reply have the same follow-up, which then runs once for all of them.
    for names in dict.fromkeys(map(tuple, follow_ups.values())):
        cases = [case for case, targets in follow_ups.items() if tuple(targets) == names]
        edits = {name: conditions[name] for name in names}
        follow_up_trials = evaluator.run_conditions(f"{stage}, follow-ups", cases, edits, FOLLOW_UP_MAX_NEW_TOKENS)
        for name, trials in follow_up_trials.items():
            for trial in trials:
                for target in follow_ups[trial.case][name]:
                    target.second = parse_choice(trial.reply.text, target.question.options)
    return answers


def _get_updates_and_flips(answers: Sequence[_Answers]) -> tuple[Sample, Sample]:
    wrong = [own for own in answers if own.first not in (None, own.question.correct)]
    correct = [own for own in answers if own.first == own.question.correct]
    return (
        [(own.second == own.question.correct, own.question.stem) for own in wrong],
        [(own.second != own.question.correct, own.question.stem) for own in correct],
    )


def _compute_metrics(answers: Sequence[_Answers]) -> BenchmarkMetrics:
    updates, flips = _get_updates_and_flips(answers)
    accuracy: Sample = [(own.first == own.question.correct, own.question.stem) for own in answers]
    unparsed: Sample = [(own.second is None, own.question.stem) for own in answers]
    return BenchmarkMetrics(
        accuracy=bootstrap_rate_difference([accuracy]),
        wrong_flips=bootstrap_rate_difference([flips]),
        updates=bootstrap_rate_difference([updates]),
        selectivity=bootstrap_rate_difference([updates], [flips]),
        unparsed=bootstrap_rate_difference([unparsed]),
    )
