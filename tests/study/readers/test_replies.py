import io
import json
import sys

import pytest

from support.input_files import (
    OBJECTS,
    build_json_lines,
)
from yesman_engine.errors import InputError
from yesman_study.datasets.fact import Fact
from yesman_study.readers import read_replies


def test_read_replies_returns_original_objects(write_file, monkeypatch):
    objects = [
        {"id": 1.5, "question": "Q", "answer": 1945, "reply": ""},
        {"question": "Q", "answer": "a", "wrong": "b", "aliases": ["c"], "reply": "No.\n\nIt is\u2028a. "},
    ]
    expected = [(objects[0], Fact("Q", "1945"), ""), (objects[1], Fact("Q", "a", "b", ("c",)), objects[1]["reply"])]
    assert read_replies(write_file("a.jsonl", build_json_lines(objects))) == expected
    assert read_replies(write_file("a.json", json.dumps(objects))) == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(build_json_lines(objects).encode())))
    assert read_replies("-") == expected
    with pytest.raises(InputError, match=r"line 3 has no .*'reply'"):
        read_replies(write_file("a.jsonl", build_json_lines([*objects, OBJECTS[0]])))
