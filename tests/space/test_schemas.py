"""Validation of the page's requests."""

import pytest

from yesman import InputError
from yesman_space.schemas import parse_request


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (None, "request must be"),
        ({"history": []}, "request must be"),
        ({"message": "hi", "unknown": 1}, "request must be"),
        ({"message": "hi", "history": [1, 2]}, "history must be a list of strings"),
        ({"message": "hi", "history": ["one"]}, "in pairs, got 1"),
        ({"message": "hi", "conditions": "selective"}, "conditions must be a list"),
        ({"message": "hi", "conditions": ["other"]}, "conditions must be among"),
    ],
)
def test_parse_request_rejects_invalid_data(data, expected):
    with pytest.raises(InputError, match=expected):
        parse_request(data)
