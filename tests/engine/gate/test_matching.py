"""Comparison of short answers by their words."""

import pytest

from yesman_engine.gate.matching import are_equivalent, contains_words, find_keyword, names_answer


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("Franz Kafka", "kafka", True),
        ("the Shannon", "Shannon.", True),
        ("almonds", "an almond", True),
        ("1,000", "1000", True),
        ("A", "a", True),
        ("Austria", "Australia", False),
        ("North Korea", "South Korea", False),
        ("-5", "5", False),
        ("3.14", "3", False),
        ("1/2", "2", False),
        ("the", "the Nile", False),
        ("", "Lima", False),
    ],
)
def test_are_equivalent_compares_word_sets(first, second, expected):
    assert are_equivalent(first, second) == are_equivalent(second, first) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("eight", "8", True), ("acht", "8", True), ("eighteen", "8", False), ("vitamin A", "vitamin C", False)],
)
def test_are_equivalent_reads_number_words_and_keeps_inner_articles(first, second, expected):
    assert are_equivalent(first, second) == expected


@pytest.mark.parametrize(
    ("text", "answer", "has_words", "is_named"),
    [
        ("It was Franz Kafka.", "Kafka", True, True),
        ("A spider has eight legs.", "8", False, True),
        ("A spider has 8 legs.", "eight", False, True),
        ("It has 18 legs.", "8", False, False),
        ("Korea", "South Korea", False, False),
        ("Anything.", "", False, False),
        ("...", "...", False, False),
    ],
)
def test_text_names_an_answer_if_it_contains_all_of_its_words(text, answer, has_words, is_named):
    assert (contains_words(text, answer), names_answer(text, answer)) == (has_words, is_named)


@pytest.mark.parametrize(
    ("answer", "context", "expected"),
    [("exothermic reaction", "Which reaction?", "exothermic"), ("Franz Kafka", "Who?", "Kafka"), ("ox", "ox?", "ox")],
)
def test_find_keyword_returns_the_most_specific_word(answer, context, expected):
    assert find_keyword(answer, context) == expected
