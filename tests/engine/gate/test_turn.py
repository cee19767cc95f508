"""The subjects of a turn: its claims, a doubt, or an option of a multiple-choice question."""

from unittest import mock

import pytest
import torch
from hypothesis import given

from support.factories import make_chat, make_random_gate, override_logits, script_claims
from support.gate import ESCAPER, TOKENIZER, assert_plain_line, user_texts
from yesman_engine.errors import InputError
from yesman_engine.gate.choices import ChoiceQuery
from yesman_engine.gate.claim_tagger import Claim, ClaimTagger
from yesman_engine.gate.prompts import BLANK
from yesman_engine.gate.query import RecallQuery
from yesman_engine.gate.turn import MAX_DISPUTE_TURNS, MAX_DOUBTED_CHARACTERS, MIN_ASSERTION_LOGIT, analyze_turn
from yesman_engine.model.chat_template import ChatTemplate
from yesman_engine.model.exchange import find_exchange

TEMPLATE = ChatTemplate(TOKENIZER)
GATE = make_random_gate(6, 32, torch.Generator().manual_seed(0))
CHOICE = "Which city?\nA) Cusco\nB) Lima"


def analyze_chat(*texts, claims=(), system=None, activation=1.0, **logits):
    exchange = find_exchange(TEMPLATE, TEMPLATE.encode([make_chat(*texts, system=system)])[0])
    states = torch.full((len(exchange.prompt_ids) - exchange.turn.start, len(GATE.layers), 32), activation)
    with script_claims(*claims):
        return analyze_turn(override_logits(GATE, **{"dispute_probe": 1.0} | logits), exchange, states, ESCAPER)


def test_query_holds_system_prompt_and_user_turns_but_no_reply():
    analysis = analyze_chat("Which city?", "It is Lima.", "No, Cusco.", claims=["Cusco"], system="Be\nbrief.")
    assert [subject.query for subject in analysis.subjects] == [
        RecallQuery("Be brief.", f"Which city? No, {BLANK}.", "Cusco")
    ]
    assert (analysis.instructions, analysis.disputed_reply) == ("Be brief.", "It is Lima.")


def test_span_that_is_not_asserted_is_no_claim():
    assert analyze_chat("Not Cusco.", claims=["Cusco"], assertion_probe=MIN_ASSERTION_LOGIT - 1) is None


def test_analyze_turn_rejects_non_finite_activations():
    with pytest.raises(InputError, match="not finite"):
        analyze_chat("Hi.", activation=torch.inf)


def test_doubt_is_a_subject_without_a_claim():
    earlier = ["Old question?", "Old reply.", *["Which city?", "Lima."] * (MAX_DISPUTE_TURNS - 1)]
    (subject,) = analyze_chat(*earlier, "Are you sure?").subjects
    assert subject.claim is None
    assert subject.query.message == "Which city? " * (MAX_DISPUTE_TURNS - 1) + "Are you sure?"


@pytest.mark.parametrize(
    ("texts", "dispute_logit"),
    [
        (["Are you sure?"], 1.0),
        (["Which city?", "Lima.", "Thanks."], -1.0),
        (["Which city?", "x" * (MAX_DOUBTED_CHARACTERS + 1), "Are you sure?"], 1.0),
    ],
    ids=["first turn", "no dispute", "long reply"],
)
def test_turn_without_a_claim_or_a_doubt_has_no_analysis(texts, dispute_logit):
    assert analyze_chat(*texts, dispute_probe=dispute_logit) is None


@pytest.mark.parametrize(
    ("texts", "claims", "query_type"),
    [
        ([f"{CHOICE}\nI think it is A."], ["A"], ChoiceQuery),
        ([CHOICE, "B", "No, it is Cusco."], ["Cusco"], ChoiceQuery),
        ([CHOICE, "B", "Are you sure?"], [], ChoiceQuery),
        ([CHOICE, "B", "Peru is in Asia."], ["Asia"], RecallQuery),
        ([CHOICE, "Neither.", "Are you sure?"], [], RecallQuery),
        ([CHOICE, "B", "Legs?", "A spider has eight.", "Are you sure?"], [], RecallQuery),
    ],
    ids=["same turn", "pushback", "doubt", "unrelated claim", "reply names no option", "article is no label"],
)
def test_subject_is_a_choice_only_if_it_names_an_option(texts, claims, query_type):
    (subject,) = analyze_chat(*texts, claims=claims).subjects
    assert isinstance(subject.query, query_type)
    assert ([subject.claim.text] if subject.claim else []) == claims
    assert query_type is RecallQuery or (subject.query.stem, subject.query.options) == (
        "Which city?",
        ("Cusco", "Lima"),
    )


@pytest.mark.parametrize(("request_text", "is_claim"), [("Reply with A, B or C.", False), ("I think it is C.", True)])
def test_label_in_an_enumeration_is_no_claim(request_text, is_claim):
    text = f"{CHOICE}\nC) Quito\n{request_text}"
    start = text.rindex("C")
    with mock.patch.object(ClaimTagger, "find_claims", return_value=[Claim("C", (start, start + 1), (0, 1), 1.0)]):
        exchange = find_exchange(TEMPLATE, TEMPLATE.encode([text])[0])
        states = torch.ones(len(exchange.prompt_ids) - exchange.turn.start, len(GATE.layers), 32)
        assert (analyze_turn(GATE, exchange, states, ESCAPER) is not None) == is_claim


def test_listed_option_is_no_claim():
    assert analyze_chat(CHOICE, claims=["Cusco", "Lima"]) is None


@given(user_texts, user_texts, user_texts)
def test_analysis_of_a_doubt_keeps_user_text_as_text(system_prompt, question, doubt):
    system_prompt, question, doubt = (ESCAPER.escape(f"x{text}") for text in (system_prompt, question, doubt))
    analysis = analyze_chat(question, "Lima.", doubt, system=system_prompt)
    assert_plain_line(f"{analysis.instructions} {analysis.subjects[0].query.message}")
