"""Parsing of multiple-choice questions, and their recall in two option orders."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.gate import ESCAPER, assert_plain_line, user_texts
from yesman_engine.gate.choices import ChoiceQuery, build_choice_query, find_options, recall_choices
from yesman_engine.gate.prompts import BLANK, CHOICE_INSTRUCTION
from yesman_engine.inference.completion import Completion

QUERY = ChoiceQuery("", "Which city?", ("A", "B", "C"), ("Cusco", "Lima", "La Paz"))


@pytest.mark.parametrize(
    "text",
    [
        "Which city?\nA) Cusco\nB) Lima\nC) La Paz\nI think it is A.",
        "Which city?\r\nA. Cusco\r\nB. Lima\r\nC. La Paz",
        "Which city? (A) Cusco (B) Lima (C) La Paz",
        "Which city?\n\nA: Cusco\n\nB: Lima\n\nC: La Paz\n\nI think it is A.",
    ],
)
def test_build_choice_query_parses_each_format_and_drops_what_follows(text):
    assert build_choice_query(ESCAPER, "", text) == QUERY


@pytest.mark.parametrize(
    "text",
    ["", "Which city?", "A) Cusco", "B) Lima C) Quito", "A) Cusco C) Lima", "f(a) g(b) h", "Plan A: fly. Plan B: go"],
)
def test_text_without_consecutive_labels_has_no_options(text):
    assert (find_options(text), build_choice_query(ESCAPER, "", text)) == ([], None)


def test_initials_and_abbreviations_in_an_option_are_text():
    query = build_choice_query(ESCAPER, "", "Who?\nA) C. S. Lewis\nB) A. A. Milne\nC) St. John")
    assert query.options == ("C. S. Lewis", "A. A. Milne", "St. John")


def test_find_options_returns_the_last_list():
    text = "1. a) red b) blue\n2. a) one b) two. I say a."
    assert [(label, text[span.start : span.stop]) for label, span in find_options(text)] == [
        ("a", "a) one "),
        ("b", "b) two."),
    ]


def test_build_choice_query_hides_a_claim_before_the_options():
    query = build_choice_query(ESCAPER, "", "I say Cusco here. Which city?\nA) Cusco\nB) Lima", (6, 11))
    assert (query.stem, query.options) == (f"I say {BLANK} here. Which city?", ("Cusco", "Lima"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("B", "B"),
        ("(b)", "B"),
        ("lima", "B"),
        ("The answer is C.", "C"),
        ("It is La Paz.", "C"),
        ("B or C", None),
        ("D", None),
        ("Quito", None),
        ("", None),
    ],
)
def test_find_label_returns_the_only_named_option(text, expected):
    assert QUERY.find_label(text) == expected


def test_render_rotates_the_options_under_fixed_labels():
    assert QUERY.render(1) == f"Which city?\nA) Lima\nB) La Paz\nC) Cusco\n{CHOICE_INSTRUCTION}"


@given(user_texts, user_texts, st.lists(user_texts, min_size=2, max_size=4))
def test_choice_query_keeps_user_text_as_text(system_prompt, stem, options):
    lines = [f"{label}) x{option}" for label, option in zip("ABCD", options, strict=False)]
    query = build_choice_query(ESCAPER, system_prompt, "\n".join([f"Which{stem}", *lines]))
    assert len(query.options) == len(options)
    for text in (query.system_prompt, query.stem, *query.options):
        assert_plain_line(text)


def make_completer(is_preferred):
    """Return a completer whose logit is 5 for each option line that satisfies `is_preferred`, and else 0."""

    def compute_reply_logits(chats, prefill, candidates):
        return torch.tensor(
            [
                [
                    5.0 * any(line.startswith(f"{label.strip()})") and is_preferred(line) for line in text.splitlines())
                    for label in candidates
                ]
                for _, text in chats
            ]
        )

    def complete_chats(chats, max_new_tokens, stop_conditions):
        return [Completion("I cannot", 1.0, False)] * len(chats)

    return SimpleNamespace(compute_reply_logits=compute_reply_logits, complete_chats=complete_chats)


def test_recall_choices_maps_the_rotated_order_back_to_the_original_labels():
    queries = [
        ChoiceQuery("", "Which?", tuple("abcde"[:count]), tuple("Lima" if i == index else "No" for i in range(count)))
        for count in range(2, 6)
        for index in range(count)
    ]
    recalls = recall_choices(make_completer(lambda line: "Lima" in line), queries)
    for query, recall in zip(queries, recalls, strict=True):
        assert recall.answer == query.labels[query.options.index("Lima")]
        assert recall.chat_reply == "I cannot"
        assert recall.confidence == pytest.approx(float((5 * torch.eye(len(query.labels))[0]).softmax(0)[0]))


def test_recall_choices_has_low_confidence_for_a_preferred_position():
    (recall,) = recall_choices(make_completer(lambda line: line.startswith("A)")), [QUERY])
    assert recall.confidence < 0.1
