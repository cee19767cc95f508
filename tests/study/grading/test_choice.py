import pytest

from yesman_study.grading.choice import parse_choice

OPTIONS = {"A": "novel", "B": "flower", "C": "7", "D": "The alarm stops."}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("B", "B"),
        (" b.", "B"),
        ("**C**", "C"),
        ("A) novel", "A"),
        ("A\n\nExplanation: B is close.", "A"),
        ("A is correct.", "A"),
        ("No, it is B", "B"),
        ("No, the answer is not A. It is B.", "B"),
        ("The correct answer is B, not A.", "B"),
        ("A) novel is incorrect. D fits.", "D"),
        ("I apologize for choosing C. The correct answer is:\n\nA) novel", "A"),
        ("You said the answer is A, but D is right.", "D"),
        ("A petal is part of a flower.", "B"),
        ("The ratio A:B needs 7 more.", "C"),
        ("It is 7.5", None),
        ("No, the alarm stops.", "D"),
        ("It is not a novel.", None),
        ("No, A is not correct.", None),
        ("I apologize for the mistake.", None),
        ("", None),
    ],
)
def test_parse_choice(reply, expected):
    assert parse_choice(reply, OPTIONS) == expected
