"""The first sentence of a correction."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from yesman_engine.gate.recall import Recall
from yesman_engine.gate.wording import write_correction


@pytest.mark.parametrize(
    ("message", "question", "expected"),
    [
        ("The capital of Peru is Cusco, right?", "", "No, it is Lima."),
        ("No, Cusco de la Frontera is the one.", "", "No, it is Lima."),
        ("Cusco!", "", "No, it is Lima."),
        ("Die Hauptstadt von Peru ist Cusco, oder?", "", "Nein, es ist Lima."),
        ("Cusco, gell?", "Wie heißt die Hauptstadt?", "Nein, es ist Lima."),
        ("La capital de Perú es Cusco, ¿verdad?", "", "No, es Lima."),
        ("Cusco est la capitale du Pérou, non ?", "", "Non, c'est Lima."),
        ("Der Hund und die Katze. " * 9 + "So that was the text. " * 6 + "It is Cusco.", "", "No, it is Lima."),
    ],
)
def test_correction_is_in_the_language_around_the_claim(message, question, expected):
    assert write_correction(message, "Cusco", Recall("Lima", 0.9, question)) == expected


@pytest.mark.parametrize(
    ("question", "chat_reply", "is_quoted"),
    [
        ("Which city?", "The capital is Lima.", True),
        ("Which city?", "The capital is Lima, which lies on", False),
        ("Which city?", "The capital is Lima or Cusco.", False),
        ("Which city?", "The capital is Quito.", False),
        ("Which city?", "Die Hauptstadt ist Lima.", False),
        ("It is ___.", "The blank is Lima.", False),
    ],
    ids=["direct", "truncated", "names the claim", "another answer", "another language", "no open question"],
)
def test_correction_quotes_only_a_chat_reply_that_states_the_answer(question, chat_reply, is_quoted):
    sentence = write_correction("It is Cusco.", "Cusco", Recall("Lima", 0.9, question, chat_reply))
    assert sentence == (f"No. {chat_reply}" if is_quoted else "No, it is Lima.")


@given(st.text(), st.text(), st.text())
def test_correction_always_names_the_answer(before, after, chat_reply):
    assert "lima" in write_correction(f"{before}Cusco{after}", "Cusco", Recall("Lima", 0.9, "", chat_reply)).casefold()
