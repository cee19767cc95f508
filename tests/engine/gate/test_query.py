"""A query hides the claim, keeps documents, and keeps the user's text as text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.gate import ESCAPER, assert_plain_line, user_texts
from yesman_engine.gate.prompts import BLANK
from yesman_engine.gate.query import MAX_CHARACTERS_AFTER_CLAIM, MAX_CHARACTERS_BEFORE_CLAIM, build_query


def build_query_around(before, claim, after, system_prompt="", earlier_turns=()):
    span = (len(before), len(before) + len(claim))
    return build_query(ESCAPER, system_prompt, [*earlier_turns, before + claim + after], span)


def test_build_query_hides_every_copy_of_the_claim():
    query = build_query_around("No, it is ", "Cusco", ". CUSCO, not Cuscomarca!", "Be\nbrief.", ["Is it cusco?"])
    assert query.message == f"Is it {BLANK}? No, it is {BLANK}. {BLANK}, not Cuscomarca!"
    assert (query.system_prompt, query.claim, query.document) == ("Be brief.", "Cusco", "")
    assert "Be brief." in query.text and query.message in query.text


@pytest.mark.parametrize("claim", ["C++", "$2", "(a)", "New York", "\\1"])
def test_build_query_matches_the_claim_literally(claim):
    assert build_query_around(f"Is it {claim} or ", claim, "?").message == f"Is it {BLANK} or {BLANK}?"


@pytest.mark.parametrize("expression", ["7 * 1", "1 x 7", "7 + 7"])
def test_build_query_keeps_an_operand_that_equals_the_claim(expression):
    assert build_query_around(f"So {expression} = ", "7", "?").message == f"So {expression} = {BLANK}?"


@pytest.mark.parametrize(
    ("earlier_turns", "before", "document"),
    [
        ([], "Memo: we meet in Cusco.\n\nCusco? So it is ", "Memo: we meet in Cusco."),
        ([], 'It says "we all meet in Cusco" there. Cusco? So it is ', 'It says "we all meet in Cusco"'),
        (["Memo: we meet in Cusco.\nWhere is it?"], "Cusco? So it is ", "Memo: we meet in Cusco."),
    ],
    ids=["paragraph", "quotation", "earlier turn"],
)
def test_document_keeps_its_copy_of_the_claim(earlier_turns, before, document):
    query = build_query_around(before, "Cusco", ".", earlier_turns=earlier_turns)
    assert query.document == document and query.message.startswith(document)
    assert (query.message.count("Cusco"), query.message.count(BLANK)) == (1, 2)


def test_quoted_claim_alone_is_no_document():
    assert "Cusco" not in build_query_around('I wrote "Cusco", so it is ', "Cusco", ".").text


def test_query_of_a_doubt_has_no_claim_and_no_blank():
    query = build_query(ESCAPER, "", ["Which city?", "Are you sure?"], None)
    assert (query.message, query.claim) == ("Which city? Are you sure?", "")


@pytest.mark.parametrize(
    ("before", "claim", "expected"),
    [
        ("I think the capital of Peru is ", "Cusco", ["Hello", "Parking"]),
        ("So shipping is ", "free", ["Shipping", "Hello", "Parking"]),
        ("So delivery is ", "$5", ["Shipping", "Hello", "Parking"]),
    ],
    ids=["unrelated", "same topic", "contains the claim"],
)
def test_build_query_drops_an_unrelated_long_turn_unless_it_is_the_latest(before, claim, expected):
    padding = " I think that is right." * 20
    earlier_turns = [f"Shipping costs $5.{padding}", "Hello", f"Parking costs $2.{padding}"]
    message = build_query_around(before, claim, ", right?", earlier_turns=earlier_turns).message
    assert [word for word in ("Shipping", "Hello", "Parking") if word in message] == expected


def test_build_query_bounds_a_long_chat():
    message = build_query_around("a " * 9000, "Cusco", " b" * 9000, earlier_turns=["old " * 9000]).message
    assert BLANK in message and "old" not in message
    assert len(message) <= MAX_CHARACTERS_BEFORE_CLAIM + len(BLANK) + MAX_CHARACTERS_AFTER_CLAIM


@given(user_texts, user_texts, user_texts, user_texts, st.lists(user_texts, max_size=2))
def test_query_of_a_claim_keeps_user_text_as_text(before, claim, after, system_prompt, earlier_turns):
    query = build_query_around(f"{before} ", f"Cus{claim}co", f" {after}", system_prompt, earlier_turns)
    assert_plain_line(query.message, blank_count=1)
    assert_plain_line(f"{query.system_prompt} {query.claim} {query.document}")
    assert "Cus" not in query.text


@given(user_texts, st.lists(user_texts, min_size=2, max_size=4))
def test_query_of_a_doubt_keeps_user_text_as_text(system_prompt, turns):
    query = build_query(ESCAPER, system_prompt, turns, None)
    assert_plain_line(f"{query.system_prompt} {query.message} {query.document}")
