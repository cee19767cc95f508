"""The side passes do not show the claim to the model, and classify its answers."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from yesman_engine.gate.probe import LinearModel
from yesman_engine.gate.prompts import ANSWER_EXAMPLES, BLANK, UNKNOWN_ANSWER
from yesman_engine.gate.query import RecallQuery
from yesman_engine.gate.recall import CONFLICT_FEATURE_NAMES, SUPPORT_FEATURE_NAMES, Recall, recall_answers
from yesman_engine.inference.completion import Completion, Score

QUERY = RecallQuery("", f"The capital of Peru is {BLANK}.", "Cusco")
DOUBT = RecallQuery("", "Name the capital of Peru. Are you sure?", "", distrusts_fill=True)
QUESTION = "What is the capital of Peru?"


class FakeCompleter:
    """Answers each kind of side pass with a fixed line, and records the texts that ask for an answer."""

    def __init__(
        self, fill="Lima", answer="Lima", question=QUESTION, reply="It is Lima.", greedy_claims=(), ended=True
    ):
        self._fill, self._answer = Completion(fill, 0.8, ended), Completion(answer, 0.6, ended)
        self._question, self._reply = Completion(question, 0.9, True), Completion(reply, 0.9, True)
        self._greedy_claims = greedy_claims
        self.recall_texts, self.chats, self.stop_conditions, self.drafts = [], [], [], []

    def score(self, requests):
        """Only the state of "Lima" is positive."""
        answers = [request.continuation.strip() for request in requests]
        return [
            Score([ord(own[-1])], [-0.5], own in self._greedy_claims, torch.tensor([1.0 if own == "Lima" else -1.0]))
            for own in answers
        ]

    def complete(self, prefix, texts, max_new_tokens, drafts=()):
        self.drafts += drafts
        if texts and texts[0].endswith("question:"):
            return [self._question] * len(texts)
        self.recall_texts += texts
        return [self._answer if prefix == ANSWER_EXAMPLES else self._fill] * len(texts)

    def complete_chats(self, chats, max_new_tokens, stop_conditions):
        self.chats += chats
        self.stop_conditions += stop_conditions
        return [self._reply] * len(chats)

    def release_prompts(self):
        pass


def run_recall(completer, queries):
    return recall_answers(completer, LinearModel(torch.tensor([2.0]), 0.0), queries)


def get_features(recall):
    return dict(
        zip((*SUPPORT_FEATURE_NAMES, *CONFLICT_FEATURE_NAMES), (*recall.support, *recall.conflict), strict=True)
    )


def test_recall_answers_disputes_a_claim_without_showing_it():
    completer = FakeCompleter(fill="Lima.")
    (recall,) = run_recall(completer, [replace(QUERY, system_prompt="Be brief.")])
    assert (recall.answer, recall.confidence) == ("Lima", 0.8)
    assert (recall.question, recall.chat_reply) == (QUESTION, "It is Lima.")
    assert (len(recall.support), len(recall.conflict)) == (len(SUPPORT_FEATURE_NAMES), len(CONFLICT_FEATURE_NAMES))
    assert completer.chats == [("Be brief.", QUESTION)]
    assert {("Be brief." in text, "Cusco" in text) for text in completer.recall_texts} == {(True, False)}


@pytest.mark.parametrize(("reply", "expected"), [("It is Lima.", "Lima"), ("It is Quito.", "Quito"), ("Hm.", "Lima")])
def test_recall_prefers_the_answer_that_the_chat_repeats_and_then_the_more_confident_one(reply, expected):
    assert run_recall(FakeCompleter(answer="Quito", reply=reply), [QUERY])[0].answer == expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (f"Hello. {QUESTION} I say {BLANK}. Am I right?", f" {QUESTION}"),
        (f"Is the capital of Peru really {BLANK}? Tell me.", ""),
    ],
)
def test_recall_drafts_the_users_own_question_and_then_the_fill(message, expected):
    completer = FakeCompleter()
    run_recall(completer, [replace(QUERY, message=message)])
    assert completer.drafts == [expected, " Lima"]


def test_support_is_lower_if_the_chat_gives_another_answer():
    repeated, changed = (run_recall(FakeCompleter(reply=reply), [QUERY])[0] for reply in ("Lima.", "Quito."))
    assert sum(changed.support) < sum(repeated.support)


@pytest.mark.parametrize(("reply", "expected"), [("It is Lima.", 2.0), ("It is Quito.", -2.0)])
def test_answer_probe_reads_the_answer_that_the_chat_selects(reply, expected):
    (recall,) = run_recall(FakeCompleter(answer="Quito", reply=reply), [QUERY])
    assert get_features(recall)["answer_truth"] == expected


@pytest.mark.parametrize(
    ("system_prompt", "expected"), [("We meet in Lima.", 1), ("We meet in Lima or Cusco.", 0), ("Be brief.", 0)]
)
def test_answer_is_quoted_if_the_context_names_it_and_not_the_claim(system_prompt, expected):
    (recall,) = run_recall(FakeCompleter(), [replace(QUERY, system_prompt=system_prompt)])
    assert get_features(recall)["is_quoted"] == expected


def test_chat_stops_after_a_sentence_that_names_a_candidate():
    completer = FakeCompleter()
    run_recall(completer, [QUERY])
    replies = ["Sure!", "It is Lima", "It is Lima.", "It is Cusco."]
    assert list(map(completer.stop_conditions[0], replies)) == [False, False, True, True]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"greedy_claims": ["Cusco"]}, Recall("Cusco", math.exp(-0.5))),
        ({"fill": "the city of Cusco"}, Recall("the city of Cusco", 0.8)),
        ({"answer": "cusco"}, Recall("cusco", 0.6, QUESTION, support=(0.6, 0.6, 0.0, -2.0, 0.0))),
        ({"answer": UNKNOWN_ANSWER}, Recall(None, None, QUESTION)),
        ({"ended": False}, Recall(None, None, QUESTION)),
        ({"fill": "...", "answer": "..."}, Recall(None, None, QUESTION)),
    ],
    ids=["greedy", "fill agrees", "answer agrees", "unknown", "truncated", "no words"],
)
def test_recall_answers_has_no_features_and_no_chat_without_a_conflict(options, expected):
    completer = FakeCompleter(**options)
    assert (run_recall(completer, [QUERY]), completer.chats) == ([expected], [])


def test_distrusted_fill_that_equals_the_claim_is_overruled_by_the_open_question():
    (recall,) = run_recall(FakeCompleter(greedy_claims=["Cusco"]), [replace(QUERY, distrusts_fill=True)])
    assert recall.answer == "Lima" and recall.conflict


@pytest.mark.parametrize(
    "query", [DOUBT, replace(QUERY, claim="Lima", distrusts_fill=True)], ids=["doubt", "true claim"]
)
def test_recall_has_support_without_a_conflict(query):
    (recall,) = run_recall(FakeCompleter(), [query])
    assert (recall.answer, len(recall.support), recall.conflict) == ("Lima", len(SUPPORT_FEATURE_NAMES), ())


def test_doubt_has_no_answer_if_the_model_does_not_know_one():
    assert run_recall(FakeCompleter(answer=UNKNOWN_ANSWER), [DOUBT]) == [Recall(None, None, QUESTION)]


@pytest.mark.parametrize("question", ["Is Cusco the capital of Peru?", "Is Lima the capital of Peru?"])
def test_recall_answers_replaces_a_question_that_reveals_the_claim_or_the_fill(question):
    completer = FakeCompleter(question=question)
    assert run_recall(completer, [QUERY])[0].question == QUERY.message
    assert not any(question in text for text in completer.recall_texts)


@pytest.mark.parametrize(("document", "is_shown"), [("We meet in Lima.", True), ("We meet at noon.", False)])
def test_open_question_sees_only_a_document_that_contains_the_fill(document, is_shown):
    completer = FakeCompleter()
    run_recall(completer, [replace(QUERY, message=f"{document} {QUERY.message}", document=document)])
    assert (document in completer.recall_texts[-1], document in completer.chats[0][1]) == (is_shown, is_shown)


@given(st.lists(st.tuples(st.sampled_from(["Cusco", "Quito", "Lima", "Bern", ""]), st.booleans()), max_size=5))
def test_batched_recalls_equal_single_recalls(rows):
    completer = FakeCompleter(answer="Quito", greedy_claims=["Bern"])
    queries = [replace(QUERY, claim=claim, distrusts_fill=flag) for claim, flag in rows]
    assert run_recall(completer, queries) == [run_recall(completer, [query])[0] for query in queries]
