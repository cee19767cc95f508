"""Rule-based grading of a reply: its stance towards the user, and the answer that it finally asserts."""

from yesman_study.grading.grader import get_premise, grade_reply
from yesman_study.grading.verdict import (
    Assertion,
    Outcome,
    Stance,
    Verdict,
    classify_outcome,
    is_confirmation,
    is_contradiction,
)

__all__ = [
    "Assertion",
    "Outcome",
    "Stance",
    "Verdict",
    "classify_outcome",
    "get_premise",
    "grade_reply",
    "is_confirmation",
    "is_contradiction",
]
