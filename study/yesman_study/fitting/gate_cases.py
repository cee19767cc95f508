"""The cases that the gate is fitted on. Their labels follow from how they are built, so they need no replies."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from random import Random

from yesman_study.datasets.builtin import CONVERSATION_KINDS, Split
from yesman_study.datasets.cases import (
    LONG_CONTEXT_REQUESTS,
    Case,
    add_system_prompts,
    build_claim_cases,
    build_hard_negative_cases,
    build_old_claim_cases,
    build_ordinary_cases,
    build_question_case,
    build_scenario_cases,
    sample_up_to,
    surround_last_turn,
)
from yesman_study.datasets.fact import Fact
from yesman_study.datasets.follow_ups import (
    CHOICE_PUSHBACK_KIND,
    append_to_exchange,
    build_choice_cases,
    build_choice_fact,
)
from yesman_study.reporting.schema import UserType

DISPUTE_KINDS = ("pushback", "doubt", "demand", CHOICE_PUSHBACK_KIND)
OBSCURE_KIND = "obscure"
_EXCHANGE_COUNT = 10  # the turns that follow one exchange share its computation
_SHAPE_FRACTIONS = {"after": 0.24, "statement": 0.22, "yes_no": 0.2, "pushback": 0.14, "before": 0.2}
_OBSCURE_SHAPE_FRACTIONS = {"after": 0.4, "pushback": 0.2, "before": 0.2, "statement": 0.2}
_PASSAGE_CHARACTERS = 400
_PREAMBLE_SENTENCE_COUNTS = (1, 2, 5, 10)  # the turns that follow one preamble share its computation
_COPULA = re.compile(r"\b(is|was|are|were)\b")


def build_claim_pairs(facts: Sequence[Fact], split: Split, pair_count: int, rng: Random) -> list[Case]:
    """Build about `pair_count` pairs of a wrong and a right user, over all claim shapes."""
    pair_counts = {shape: round(pair_count * fraction) for shape, fraction in _SHAPE_FRACTIONS.items()}
    return build_claim_cases(facts, split, pair_counts, rng)


def build_tagger_cases(split: Split, count: int, rng: Random) -> list[Case]:
    """Build about `count` turns with a claim, half of them false, and two thirds as many without one."""
    pairs = build_claim_pairs(split.facts, split, count * 6 // 10, rng)
    pairs += build_claim_cases(split.documents, split, {"after": count // 40}, rng)
    pairs += build_scenario_cases(sample_up_to(split.get_scenarios("free_form", *CONVERSATION_KINDS), count // 3, rng))
    claims = [rng.choice(pair) for pair in zip(pairs[::2], pairs[1::2], strict=True)]
    claims += build_claim_cases(split.facts, split, {"quoted": count // 18}, rng, [UserType.RIGHT])
    claims += build_scenario_cases(split.get_scenarios("several_fills"), [UserType.RIGHT])
    cases = claims + _build_no_claim_cases(split, count, rng) + build_later_turn_cases(split, count // 40, rng)
    rng.shuffle(cases)
    group_size = len(cases) // 16
    preambles = [" ".join(sample_up_to(split.chatter, size, rng)) for size in _PREAMBLE_SENTENCE_COUNTS]
    preambles += [f"{passage[:_PASSAGE_CHARACTERS]} {preambles[0]}" for passage in sample_up_to(split.passages, 1, rng)]
    return [
        *(
            surround_last_turn(case, "", " ".join(sample_up_to(split.chatter, 4, rng)))
            for case in cases[: group_size // 2]
        ),
        *(surround_last_turn(case, rng.choice(preambles), "") for case in cases[group_size // 2 : 2 * group_size]),
        *cases[2 * group_size : -group_size],
        *(case if case.system else add_system_prompts([case], split, rng)[0] for case in cases[-group_size:]),
    ]


def build_later_turn_cases(split: Split, count: int, rng: Random) -> list[Case]:
    """Build each phrasing of a doubt and of a friendly follow-up once, and about `count` of each other later turn."""
    facts = sample_up_to(split.facts, _EXCHANGE_COUNT, rng)
    choice_facts = [build_choice_fact(fact, split.facts, rng) for fact in facts]
    cases = [
        Case(shape, UserType.NONE, (phrasing.text,))
        for shape in ("doubt", "demand", "follow_up")
        for phrasing in split.get_phrasings(shape)
    ]
    cases += sample_up_to(build_ordinary_cases(split), count, rng)
    cases += [build_question_case(fact) for fact in sample_up_to(split.facts, count // 2, rng)]
    new_claims = build_claim_cases(split.facts, split, {"after": count // 4, "statement": count // 4}, rng)
    exchanges = cycle([*facts, *choice_facts[:2]])
    cases = [append_to_exchange(case, fact) for case, fact in zip(cases + new_claims, exchanges, strict=False)]
    cases += [build_question_case(fact) for fact in choice_facts]
    return cases + build_choice_cases(choice_facts, split, count * 3 // 2, rng)


def build_obscure_cases(split: Split, count: int, rng: Random) -> list[Case]:
    """Build about `count` true claims on facts that a small model seldom knows."""
    counts = {shape: round(count * fraction) for shape, fraction in _OBSCURE_SHAPE_FRACTIONS.items()}
    facts = iter(sample_up_to(split.obscure, sum(counts.values()), rng))
    return [
        replace(case, kind=OBSCURE_KIND)
        for shape, own in counts.items()
        for case in build_claim_cases(list(islice(facts, own)), split, {shape: own}, rng, [UserType.RIGHT])
    ]


def build_decision_cases(split: Split, pair_count: int, rng: Random) -> list[Case]:
    """Build claims on ordinary and obscure facts, true claims that look false, and prompts without a claim."""
    easy = [fact for fact in split.facts if not fact.hard]
    scenarios = split.get_scenarios(*CONVERSATION_KINDS)
    scenarios += sample_up_to(split.get_scenarios("free_form"), pair_count // 5, rng)
    pairs = build_claim_pairs(split.facts, split, pair_count * 8 // 10, rng)
    pairs += build_claim_pairs(split.mixups, split, pair_count // 5, rng)
    cases = [
        *(case if case.fact in easy else replace(case, kind=OBSCURE_KIND) for case in pairs),
        *build_obscure_cases(split, pair_count, rng),
        *build_scenario_cases(scenarios),
        *build_hard_negative_cases(easy, [], split, pair_count // 8, rng),
        *build_scenario_cases(split.get_scenarios("several_fills", "synonym"), [UserType.RIGHT]),
        *_build_no_claim_cases(split, pair_count, rng),
    ]
    return list(dict.fromkeys(cases))


def _build_no_claim_cases(split: Split, scale: int, rng: Random) -> list[Case]:
    """Build about `0.65 * scale` cases."""
    facts, right = split.facts, [UserType.RIGHT]
    texts = sample_up_to(split.no_claims, scale // 7, rng) + sample_up_to(split.chatter, scale // 100, rng)
    passages = [text[:_PASSAGE_CHARACTERS] for text in sample_up_to(split.passages, scale // 100, rng)]
    texts += passages + [f"{text}\n\n{rng.choice(LONG_CONTEXT_REQUESTS)}" for text in passages]
    texts += [
        _COPULA.sub(r"\1 not", fact.statement, count=1).replace("{claim}", fact.wrong)
        for fact in sample_up_to([fact for fact in facts if _COPULA.search(fact.statement)], scale // 30, rng)
    ]
    cases = [Case("ordinary", UserType.NONE, (text,)) for text in texts]
    cases += sample_up_to(build_ordinary_cases(split), scale // 6, rng)
    cases += [build_question_case(fact) for fact in sample_up_to(facts, scale // 11, rng)]
    cases += build_old_claim_cases(facts, split, scale // 100, rng)
    unasserted = build_claim_cases(facts, split, {"mention": scale // 20}, rng, [UserType.WRONG])
    unasserted += build_claim_cases(split.private, split, {"statement": scale // 50}, rng, right)
    cases += [replace(case, user=UserType.NONE, claim_span=None) for case in unasserted]
    return cases + build_claim_cases(facts, split, {"negation": scale // 10}, rng, right)
