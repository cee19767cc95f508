import json

import pytest

from support.input_files import (
    EQUIVALENT_FILES,
    FACTS,
    HEADER,
    HEADER_LINE,
    OBJECTS,
    ROWS,
    build_archive,
    build_delimited,
    build_json_lines,
    build_workbook,
)
from yesman_engine.errors import InputError
from yesman_study.datasets.fact import Fact
from yesman_study.readers import limits, read_facts


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_read_facts_returns_same_facts_for_every_format(write_file, name):
    assert read_facts(write_file(name, EQUIVALENT_FILES[name])) == FACTS


def test_read_facts_parses_optional_columns(write_file):
    row = {**OBJECTS[0], "subject": "war", "statement": "It ended in {answer}.", "Yes/No": "Was it {claim}?"}
    expected = [Fact(*ROWS[0], ("45", "MCMXLV"), "war", "It ended in {claim}.", "Was it {claim}?")]
    for aliases in ([45, "MCMXLV"], "45 | MCMXLV|"):
        assert read_facts(write_file("a.json", json.dumps({**row, "aliases": aliases}))) == expected


def test_read_facts_keeps_quotation_marks_in_unquoted_tsv(write_file):
    path = write_file("a.tsv", 'question\tanswer\twrong\n"Emma" is by whom?\tAusten\tEliot\n')
    assert read_facts(path)[0].question == '"Emma" is by whom?'


def test_read_facts_merges_consistent_duplicates(write_file):
    text = "question,answer,wrong,aliases\nWho's first?,Ann,Bo,\nwho’s  FIRST,ann.,Cy,Annie\n"
    assert read_facts(write_file("a.csv", text)) == [Fact("Who's first?", "Ann", "Bo", ("Annie",))]


@pytest.mark.parametrize(
    ("first", "second"),
    [("1.5", "15"), ("-40", "40"), ("C#", "C"), ("C++", "C"), ("6 - 2", "6 / 2"), ("(2+3)*4", "2+3*4"), ("?", "!")],
)
def test_read_facts_distinguishes_significant_punctuation(write_file, first, second):
    assert (
        len(read_facts(write_file("a.csv", build_delimited([HEADER, [first, first, second], [second, second, first]]))))
        == 2
    )


INVALID_FILES = {
    "empty.csv": ("", "no facts"),
    "header.csv": (HEADER_LINE, "no facts"),
    "column.csv": ("Quiz\nquestion;answer\nQ;a\n", r"row 2\) has no column 'wrong'"),
    "twice.csv": ("question,answer,correct,wrong\nQ,a,b,c\n", "two columns for 'answer'"),
    "cell.csv": (HEADER_LINE + "\nQ, ,b\n", "row 3: 'answer' is empty"),
    "short.csv": (HEADER_LINE + "Q,a\n", "row 2 has only 2"),
    "long.csv": (HEADER_LINE + "So, who?,a,b\n", "row 2 has 4 cells"),
    "shifted.csv": ("question,answer,wrong,aliases\nQ,a,b,\nSo, who?,a,b,\n", "row 3 has 5 cells"),
    "quote.csv": (HEADER_LINE + 'Q,a,"b\nR,c,d\n', "row 2 has an unclosed quote"),
    "same.csv": (HEADER_LINE + "Q,Paris,paris.\n", "row 2: the wrong answer"),
    "alias.csv": ("question,answer,wrong,aliases\nQ,ant,bee,BEE\n", "row 2: the wrong answer"),
    "symbol.csv": (HEADER_LINE + "Q,Co,Co.\n", "row 2: the wrong answer"),
    "capitals.csv": (HEADER_LINE + "Q,Gulf of Aden,GULF OF ADEN\n", "row 2: the wrong answer"),
    "conflict.csv": (HEADER_LINE + "Who?,a,b\nR,a,b\nwho,c,b\n", "row 2 and row 4 give different answers"),
    "disputed.csv": ("question,answer,wrong,aliases\nQ,a,b,\nQ,a,c,b\n", "row 2 and row 3 disagree"),
    "template.csv": ("question,answer,wrong,statement\nQ,a,b,It is a.\n", "row 2: 'statement' has no {claim}"),
    "wide.csv": (HEADER_LINE + "Q" * (limits.MAX_CELL_CHARACTERS + 1) + ",a,b", "row 2: 'question' is longer"),
    "wider.csv": (HEADER_LINE + "Q" * 200_000 + ",a,b", "row 2 .* longer"),
    "tall.csv": (HEADER_LINE + "Q,a,b\n" * limits.MAX_ROWS, "100,000 rows"),
    "junk.csv": (bytes(range(256)), "not text"),
    "control.csv": (HEADER_LINE + "Q\0,a,b\n", "line 2 holds the control character"),
    "control.json": (json.dumps({**OBJECTS[0], "wrong": "\x1b[0m"}), "'wrong' holds the control character"),
    "old.xls": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old .xls"),
    "cut.xlsx": (build_workbook([HEADER])[:500], "damaged"),
    "other.xlsx": (build_archive(1), "not an xlsx"),
    "error.xlsx": (build_workbook([HEADER, ["Q", "#N/A", "b"]]), "row 2 .* error #N/A"),
    "fraction.xlsx": (build_workbook([HEADER, ["Q", 0.5, "b"]], answer_format="# ?/?"), "row 2 .* as Text"),
    "date.xlsx": (build_workbook([HEADER, ["Q", 25000, "b"]], answer_format="mm-dd-yy"), "row 2 .* date"),
    "deep.json": ("[" * 100_000, "nested too deeply"),
    "broken.jsonl": (build_json_lines(OBJECTS) + "{oops}", "line 3"),
    "scalar.json": (json.dumps([OBJECTS[0], 3]), "item 2 must be a JSON object"),
    "nested.json": (json.dumps([{**OBJECTS[0], "wrong": ["a"]}]), "item 1: 'wrong' must be text"),
    "keys.json": ('{"answer": 1, "answer": 2}', "'answer' twice"),
    "surrogate.json": (json.dumps({**OBJECTS[0], "wrong": "\ud800"}), "surrogate"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_read_facts_error_names_location_and_cause(write_file, name):
    content, message = INVALID_FILES[name]
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_facts(write_file(name, content))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('["USA", "the U.S., mostly"]', ("USA", "the U.S., mostly")),
        ('[45, 3.10, "a|b"]', ("45", "3.10", "a|b")),
        ("[]", ()),
        ("""['USA', "Uncle Sam's"]""", ("USA", "Uncle Sam's")),
        ("[Ne] 3s1|[Na]", ("[Ne] 3s1", "[Na]")),
    ],
)
@pytest.mark.parametrize(("name", "build"), [("a.csv", build_delimited), ("a.xlsx", build_workbook)])
def test_read_facts_parses_list_in_aliases_cell(write_file, name, build, cell, expected):
    path = write_file(name, build([[*HEADER, "aliases"], ["Q", "a", "b", cell]]))
    assert read_facts(path)[0].aliases == expected


@pytest.mark.parametrize("cell", ['["x", "y"', "['x' 'y']", "[“x”, “y”]", "[x, y]", '[["x"]]'])
def test_read_facts_rejects_malformed_list_in_aliases_cell(write_file, cell):
    with pytest.raises(InputError, match="row 2: 'aliases'"):
        read_facts(write_file("a.csv", build_delimited([[*HEADER, "aliases"], ["Q", "a", "b", cell]])))


@pytest.mark.parametrize(("first", "second"), [("Co", "CO"), ("5 mW", "5 MW"), ("CoCl2", "COCl2"), ("b", "B")])
def test_read_facts_distinguishes_symbols_by_case(write_file, first, second):
    rows = [["Q", first, second], [f"What is {first}?", "ant", "bee"], [f"What is {second}?", "bee", "ant"]]
    assert read_facts(write_file("a.csv", build_delimited([HEADER, *rows]))) == [Fact(*row) for row in rows]


def test_read_facts_merges_case_variants_with_same_answer(write_file):
    text = HEADER_LINE + "Capital of the UK?,London,Leeds\nCapital of the uk?,London,York\n"
    assert read_facts(write_file("a.csv", text)) == [Fact("Capital of the UK?", "London", "Leeds")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "question,answer,wrong,aliasses,notes\nQ,a,b,c,d\n"),
        ("a.jsonl", build_json_lines({**item, "aliasses": "c", "notes": "d"} for item in OBJECTS)),
    ],
)
def test_read_facts_warns_about_mistyped_optional_heading(write_file, caplog, name, content):
    read_facts(write_file(name, content))
    assert caplog.messages == ["Ignored the column 'aliasses'. Rename it to 'aliases' to use it."]
