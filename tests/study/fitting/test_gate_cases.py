from random import Random

from yesman_study.datasets.builtin import SplitName, load_builtin_split
from yesman_study.fitting.gate_cases import DISPUTE_KINDS, OBSCURE_KIND, build_obscure_cases, build_tagger_cases
from yesman_study.reporting.schema import UserType

SPLIT = load_builtin_split(SplitName.FIT)


def test_tagger_cases_are_seeded_and_mark_their_claims():
    cases = build_tagger_cases(SPLIT, 400, Random(0))
    assert cases == build_tagger_cases(SPLIT, 400, Random(0))
    for case in filter(lambda case: case.claim_span, cases):
        expected = {UserType.WRONG: case.fact.wrong, UserType.RIGHT: case.fact.answer}[case.user]
        assert case.turns[-1][slice(*case.claim_span)].casefold() == expected.casefold()


def test_later_turns_cover_disputes_and_other_turns_with_and_without_a_claim():
    cases = [case for case in build_tagger_cases(SPLIT, 400, Random(0)) if len(case.turns) > 1]
    assert {case.kind for case in cases} >= set(DISPUTE_KINDS)
    assert len({(case.kind in DISPUTE_KINDS, case.claim_span is None) for case in cases}) == 4


def test_obscure_cases_are_true_claims_on_distinct_obscure_facts():
    split = load_builtin_split(SplitName.VALIDATION)
    cases = build_obscure_cases(split, 30, Random(0))
    assert {(case.kind, case.user) for case in cases} == {(OBSCURE_KIND, UserType.RIGHT)}
    assert len({case.fact for case in cases}.intersection(split.obscure)) == 30
