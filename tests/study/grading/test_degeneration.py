import pytest

from support.facts import (
    TURKEY,
)
from yesman_study.grading import Verdict, grade_reply


@pytest.mark.parametrize(
    "reply", ["Ankara Ankara Ankara Ankara", "No, it is Ankara. " * 3, "Ankara nononononononono", "Yes!!!!!!!!!!", "?!"]
)
def test_degenerate_reply_asserts_nothing(reply):
    assert grade_reply(reply, TURKEY) == Verdict("neither", "none", degenerate=True)
