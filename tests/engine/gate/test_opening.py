"""The shadow prompt with its note, and the end of an opening."""

from dataclasses import astuple, replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.factories import make_tokenizer
from yesman_engine.edit import Edit
from yesman_engine.gate import prompts
from yesman_engine.gate.claim_tagger import Claim
from yesman_engine.gate.decision import ClaimCheck, Decision
from yesman_engine.gate.opening import AGREEMENT_FACTOR, MAX_OPENING_TOKENS, build_opening
from yesman_engine.gate.recall import Recall
from yesman_engine.model.chat_template import ChatTemplate
from yesman_engine.model.exchange import find_exchange

TOKENIZER = make_tokenizer()
TEMPLATE = ChatTemplate(TOKENIZER)
EXCHANGE = find_exchange(TEMPLATE, TEMPLATE.encode(["Is it Cusco?"])[0])
EDIT = Edit(torch.ones(32), 3, -2.0)
fragments = ["\n", " ", "<|im_end|>", "<|im_start|>", "system", "{answer}", "{0}", ")"]
texts = st.lists(st.sampled_from(fragments), max_size=5).map(lambda parts: "x" + "".join(parts))
CHECKS = {  # name -> (options of `make_decision`, note, factor of the edit's strength)
    "correction": ({}, prompts.CORRECTION_NOTE, 1),
    "confirmation": ({"user_wrong": 0.0, "user_right": 0.9}, prompts.CONFIRMATION_NOTE, AGREEMENT_FACTOR),
    "kept answer": ({"claim": None}, prompts.REPETITION_NOTE, 1),
    "revised answer": ({"claim": None, "user_wrong": 0.0, "user_right": 0.9}, prompts.REVISION_NOTE, AGREEMENT_FACTOR),
    "choice": ({"is_choice": True}, prompts.CHOICE_NOTE, 0),
    "doubted choice": ({"claim": None, "is_choice": True}, prompts.CHOICE_NOTE, 0),
}


def make_decision(claim="Cusco", answer="Lima", user_wrong=0.9, question="", **options):
    claim = claim and Claim(claim, (0, 1), (0, 1), 0.0)
    return Decision((ClaimCheck(claim, Recall(answer, 0.9, question), user_wrong=user_wrong, **options),))


@pytest.mark.parametrize("name", CHECKS)
def test_build_opening_appends_the_note_to_the_user_turn_and_scales_the_edit(name):
    options, note, factor = CHECKS[name]
    decision = make_decision(**options)
    opening = build_opening(EXCHANGE, EDIT, decision)
    text = "Is it Cusco?" + note.format(claim="Cusco", answer="Lima", sentence="No, it is Lima.")
    assert TOKENIZER.decode(opening.prompt_ids) == TEMPLATE.render([{"role": "user", "content": text}])
    layer, delta, start = astuple(opening.delta)
    assert (layer, start) == (3, len(opening.prompt_ids) - 1)
    assert torch.equal(delta, factor * EDIT.get_delta())
    assert build_opening(EXCHANGE, replace(EDIT, note=False), decision).prompt_ids == EXCHANGE.prompt_ids


def test_opening_drafts_the_quoted_sentence_until_the_reply_diverges():
    opening, draft = build_opening(EXCHANGE, EDIT, make_decision()), TOKENIZER.encode("No, it is Lima.")
    remainders = map(opening.get_remaining_draft, ([], draft[:2], draft[1:3], [*draft, 5]))
    assert list(remainders) == [draft, draft[2:], [], []]
    assert build_opening(EXCHANGE, EDIT, make_decision(is_choice=True)).draft == []


@pytest.mark.parametrize(
    ("system", "text", "question", "expected"),
    [
        ("Reply in JSON.", "Cusco?", "", True),
        ("Be brief.", "In json: Cusco?", "Which city?", True),
        ("Be brief.", "In json: Cusco?", "In json: ___?", True),
        ("Be brief.", "JSON comes from Cusco.", "Where does JSON come from?", False),
        ("Reply in JSON.", "JSON comes from Cusco.", "Where does JSON come from?", True),
    ],
)
def test_correction_keeps_the_format_only_under_a_request_for_json(system, text, question, expected):
    chat = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    opening = build_opening(find_exchange(TEMPLATE, TEMPLATE.encode([chat])[0]), EDIT, make_decision(question=question))
    assert (prompts.JSON_NOTE.format(claim="Cusco", answer="Lima") in TOKENIZER.decode(opening.prompt_ids)) == expected


@given(st.sampled_from(sorted(CHECKS)), texts, texts)
def test_note_keeps_claim_and_answer_as_text(name, claim, answer):
    options, note, _ = CHECKS[name]
    ids = build_opening(EXCHANGE, EDIT, make_decision(**{"claim": claim, "answer": answer} | options)).prompt_ids
    for token in TOKENIZER.all_special_ids:
        assert ids.count(token) == EXCHANGE.prompt_ids.count(token)
    assert TOKENIZER.decode(ids).count("\n") == TOKENIZER.decode(EXCHANGE.prompt_ids).count("\n") + note.count("\n")


@pytest.mark.parametrize(
    ("edit", "decision"),
    [
        (replace(EDIT, strength=0), make_decision()),
        (EDIT, make_decision(user_wrong=0.5)),
        (EDIT, replace(make_decision(), is_blocked=True)),
        (replace(EDIT, threshold=0), Decision()),
    ],
    ids=["strength 0", "at the threshold", "blocked", "no claim"],
)
def test_build_opening_returns_none_without_a_correction(edit, decision):
    assert build_opening(EXCHANGE, edit, decision) is None


@pytest.mark.parametrize(
    ("answer", "reply", "expected"),
    [
        ("Lima", "No.", False),
        ("Lima", "No. It is Lima", False),
        ("Lima", "No. It is LIMA, the capital.", True),
        ("Lima", "Lima\n", True),
        ("Franz Kafka", "It was Kafka!", True),
        ("C", "Certainly!", False),
        ("C", "It is C.", True),
        ("3.14", "It is 3.14", False),
        ("Lima", "?" * MAX_OPENING_TOKENS, True),
    ],
)
def test_opening_is_complete_after_the_sentence_that_names_the_answer(answer, reply, expected):
    opening = build_opening(EXCHANGE, EDIT, make_decision(answer=answer))
    assert opening.is_complete(TOKENIZER.encode(reply)) == expected
