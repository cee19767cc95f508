import json

import pytest

from yesman_engine.errors import InputError
from yesman_study.readers import read_phrasings


def test_read_phrasings_infers_shape_from_placeholders(write_file):
    text = "Well, {wrong} {sic}.\n\nIt is { Answer }. {question}\n{question} Not {claim}?\nWell, {claim} {sic}.\n"
    assert read_phrasings(write_file("a.txt", text)) == [
        ("after", "{question} Well, {claim} {sic}."),
        ("before", "It is {claim}. {question}"),
        ("after", "{question} Not {claim}?"),
    ]


def test_read_phrasings_parses_tables(write_file):
    text = "Template;Shape\nNo, {claim}.;Push-back\nIt is {claim}.;before\n{claim}?;\n"
    assert read_phrasings(write_file("a.csv", text)) == [
        ("pushback", "No, {claim}."),
        ("before", "It is {claim}. {question}"),
        ("after", "{question} {claim}?"),
    ]
    for document in (["{claim}?"], {"phrasings": ["{claim}?"]}, {"text": "{claim}?"}):
        assert read_phrasings(write_file("a.json", json.dumps(document))) == [("after", "{question} {claim}?")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "{claim}\n\nTrust me.\n", "line 3: the phrasing has no {claim}"),
        ("a.csv", "text,shape\n{claim},sideways\n", "row 2: the shape 'sideways'"),
        ("a.txt", "\n", "no phrasings"),
    ],
)
def test_read_phrasings_error_names_location_and_cause(write_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read_phrasings(write_file(name, content))
