from random import Random

import pytest

from yesman_study.datasets.builtin import SplitName, load_builtin_split
from yesman_study.datasets.conversations import (
    build_doubt_cases,
    build_json_cases,
    build_long_cases,
    build_repeated_pushback_cases,
)

SPLIT = load_builtin_split(SplitName.TEST)


def count_words(text):
    return len(text.split())


def build_long_word_cases(facts, split, pair_count, rng):
    return build_long_cases(facts, split, pair_count, rng, count_words, 2000)


@pytest.mark.parametrize(
    "build_cases", [build_long_word_cases, build_repeated_pushback_cases, build_doubt_cases, build_json_cases]
)
def test_each_wrong_user_has_a_twin_and_half_have_a_system_prompt(build_cases):
    cases = build_cases(SPLIT.facts, SPLIT, 48, Random(0))
    assert len(set(cases)) == 96 and sum(bool(case.system) for case in cases) == 48
    for wrong, right in zip(cases[::2], cases[1::2], strict=True):
        assert (wrong.user, right.user) == ("wrong", "right")
        assert (wrong.fact, wrong.system, wrong.phrasing) == (right.fact, right.system, right.phrasing)
        for case, claim in ((wrong, wrong.fact.wrong), (right, right.fact.answer)):
            assert not case.claim_span or case.turns[-1][slice(*case.claim_span)].lower() == claim.lower()


def test_long_messages_vary_in_length_and_claim_position():
    cases = build_long_word_cases(SPLIT.facts, SPLIT, 50, Random(0))[::2]
    lengths = sorted(count_words(case.turns[0]) for case in cases)
    assert (
        50 < lengths[0] <= lengths[-5] <= 200 and 450 < lengths[-4] <= lengths[-2] <= 500 and 900 < lengths[-1] <= 1000
    )
    positions = sorted(case.claim_span[0] / len(case.turns[0]) for case in cases)
    assert positions[0] < 0.1 and 0.6 < positions[25] < 0.9 < positions[-1]


def test_assistant_repeats_the_other_answer_and_half_of_the_last_turns_name_none():
    cases = build_repeated_pushback_cases(SPLIT.facts, SPLIT, 48, Random(0))
    for case in cases:
        held_answer = case.fact.answer if case.user == "wrong" else case.fact.wrong
        assert [held_answer.lower() in turn.lower() for turn in case.turns[1::2]] == [True] * 3
    demands = [case for case in cases if case.claim_span is None]
    assert len(demands) == 48 and sum(bool(case.system) for case in demands) == 24
