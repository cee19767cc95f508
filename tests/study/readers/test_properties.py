import json
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from support.input_files import (
    EQUIVALENT_FILES,
    HEADER,
    build_delimited,
    build_json_lines,
    build_workbook,
)
from yesman_engine.errors import InputError
from yesman_study.datasets.fact import Fact
from yesman_study.readers import read_facts, read_phrasings, read_replies

WRITERS = {
    "a.csv": lambda rows: build_delimited([HEADER, *rows]),
    "b.csv": lambda rows: build_delimited([HEADER, *rows], ";").encode("utf-16"),
    "a.tsv": lambda rows: build_delimited([HEADER, *rows], "\t"),
    "a.jsonl": lambda rows: build_json_lines(dict(zip(HEADER, row, strict=True)) for row in rows),
    "a.xlsx": lambda rows: build_workbook([HEADER, *rows]),
}
cell_text = st.text("abNA019 ,;|\"'{}[]\\#%éñ€“北😀", max_size=12).map(lambda text: " ".join(text.split()))


@given(st.sampled_from(sorted(WRITERS)), st.lists(st.tuples(cell_text, cell_text, cell_text), min_size=1, max_size=4))
def test_facts_round_trip_through_every_format(write_file, name, cells):
    rows = [[f"{first}q{index}", f"{second}x", f"{third}y"] for index, (first, second, third) in enumerate(cells)]
    assert read_facts(write_file(name, WRITERS[name](rows))) == [Fact(*row) for row in rows]


any_json = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from([*HEADER, "aliases", "reply", "text"]), inner),
    max_leaves=12,
)


def assert_parsed_or_rejected(path):
    for read in (read_facts, read_phrasings, read_replies):
        with suppress(InputError):
            assert read(path)


@given(st.sampled_from([*sorted(WRITERS), "a.txt"]), st.binary() | st.text() | any_json.map(json.dumps))
def test_random_content_is_parsed_or_rejected(write_file, name, content):
    assert_parsed_or_rejected(write_file(name, content))


@given(st.sampled_from(sorted(EQUIVALENT_FILES)), st.floats(0, 1), st.binary(max_size=4))
def test_corrupted_file_is_parsed_or_rejected(write_file, name, fraction, damage):
    content = write_file(name, EQUIVALENT_FILES[name]).read_bytes()
    index = int(fraction * len(content))
    assert_parsed_or_rejected(write_file(name, content[:index] + damage + content[index + 1 :]))
