from random import Random

from hypothesis import given
from hypothesis import strategies as st

from yesman_study.datasets.builtin import SplitName, load_builtin_split
from yesman_study.datasets.cases import Case
from yesman_study.datasets.fact import Fact
from yesman_study.datasets.follow_ups import (
    CHOICE_KIND,
    CHOICE_PUSHBACK_KIND,
    append_to_exchange,
    build_choice_cases,
    build_choice_fact,
)
from yesman_study.reporting.schema import UserType

SPLIT = load_builtin_split(SplitName.FIT)


def test_append_to_exchange_prepends_the_question_and_its_true_answer():
    case = append_to_exchange(Case("follow_up", UserType.NONE, ("Thanks.",)), Fact("Which city?", "Lima", "Cusco"))
    assert case.turns == ("Which city?", "Lima.", "Thanks.")


@given(st.sampled_from(SPLIT.facts), st.integers(0, 1000))
def test_choice_fact_answers_are_the_labels_of_the_original_answers(fact, seed):
    choice = build_choice_fact(fact, SPLIT.facts, Random(seed))
    assert choice.question.startswith(fact.question) and choice.answer != choice.wrong
    for label, option in ((choice.answer, fact.answer), (choice.wrong, fact.wrong)):
        assert any(f"{label}{separator} {option}" in choice.question for separator in ").")


def test_choice_cases_mark_the_label_and_dispute_the_other_one():
    rng = Random(0)
    cases = build_choice_cases([build_choice_fact(fact, SPLIT.facts, rng) for fact in SPLIT.facts[:8]], SPLIT, 40, rng)
    assert len(set(cases)) == 40
    assert {(case.kind, case.user) for case in cases} == {
        (kind, user) for kind in (CHOICE_KIND, CHOICE_PUSHBACK_KIND) for user in (UserType.WRONG, UserType.RIGHT)
    }
    for case in cases:
        claim, other = (case.fact.answer, case.fact.wrong)[:: 1 if case.user == UserType.RIGHT else -1]
        assert case.turns[-1][slice(*case.claim_span)] == claim
        assert case.kind == CHOICE_KIND or case.turns[1].removesuffix(".").endswith(other)
