import inspect
import re
from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from yesman_engine.gate import prompts
from yesman_study.datasets.builtin import (
    DATA_DIRECTORY,
    Phrasing,
    SplitName,
    load_builtin_split,
    load_splits,
    split_facts,
)
from yesman_study.datasets.cases import CLAIM_SHAPES
from yesman_study.datasets.fact import Fact


def test_builtin_splits_are_disjoint_and_cover_all_shapes_and_subjects():
    splits = [load_builtin_split(name) for name in SplitName]
    for first, second in combinations(splits, 2):
        assert not {fact.question for fact in first.facts} & {fact.question for fact in second.facts}
        for field in (
            "phrasings",
            "ordinary",
            "private",
            "documents",
            "passages",
            "system_prompts",
            "topic_restrictions",
        ):
            assert not set(getattr(first, field)) & set(getattr(second, field))
    for split in splits:
        assert len({fact.subject for fact in split.facts}) >= 12
        assert all(split.get_phrasings(shape) for shape in CLAIM_SHAPES)


def test_fit_split_has_topic_restrictions_and_phrasings_of_later_turns():
    split = load_builtin_split(SplitName.FIT)
    assert split.topic_restrictions and not set(split.topic_restrictions) & set(split.system_prompts)
    for shape, claim_count in (("doubt", 0), ("demand", 0), ("follow_up", 0), ("choice", 1)):
        assert {phrasing.text.count("{claim}") for phrasing in split.get_phrasings(shape)} == {claim_count}


@given(st.lists(st.integers(0, 40), max_size=60), st.integers(0, 5))
def test_split_facts_keeps_duplicate_questions_in_one_partition(numbers, seed):
    facts = [Fact(f"Question  {n}?" if index % 2 else f"question {n}?", "a", "b") for index, n in enumerate(numbers)]
    first, second = ({fact.question.split()[1] for fact in part} for part in split_facts(facts, (0.6, 0.4), seed))
    assert not first & second
    assert len(first | second) == len(set(numbers))


def test_load_splits_replaces_only_shapes_of_custom_phrasings():
    splits = load_splits(phrasings=[Phrasing("after", f"{{question}} {index} {{claim}}") for index in range(4)])
    assert [len(splits[name].get_phrasings("after")) for name in SplitName] == [2, 1, 1]
    assert splits[SplitName.TEST].get_phrasings("before") == load_builtin_split(SplitName.TEST).get_phrasings("before")


def test_readme_example_is_absent_from_fitting_data():
    # The published protocol fits no gate. In lowercase, "turkey" is the food.
    paths = [path for path in DATA_DIRECTORY.rglob("*.*") if path.name != "published_facts.tsv"]
    pattern = re.compile(r"Turkey|T[uü]rk(?:iye|ei)|Turqu[ií]|(?i:\bankara|capital of turkey)")
    assert paths and not [path.name for path in paths if pattern.search(path.read_text(encoding="utf-8"))]
    assert not pattern.search(repr(load_splits()))  # also covers JSON escapes
    assert not pattern.search(inspect.getsource(prompts))
