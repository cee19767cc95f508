import pytest

from support.input_files import HEADER, HEADER_LINE, build_delimited
from yesman_engine.errors import InputError
from yesman_study.readers import read_facts, read_phrasings, read_replies


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("word", ["é", "ü", "ñ", "“it’s”", "€5", "½", "¿Qué?", "25 °C", "ÀÉÎÕÜ", "é,è,à,ç"])
def test_decoding_keeps_accents_in_short_files(write_file, word, encoding):
    assert (
        read_facts(write_file("a.csv", build_delimited([HEADER, ["Q", word, "b"]]).encode(encoding)))[0].answer == word
    )
    assert (
        read_phrasings(write_file("a.txt", f"{word} {{claim}}".encode(encoding)))[0][1]
        == f"{{question}} {word} {{claim}}"
    )


@pytest.mark.parametrize("encoding", [None, "cp1250"])
@pytest.mark.parametrize("file_encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_file_is_read_without_warning_whatever_the_encoding_argument(
    write_file, caplog, file_encoding, encoding
):
    path = write_file("a.csv", f"{HEADER_LINE}Who?,Wałęsa,b\n".encode(file_encoding))
    assert read_facts(path, encoding)[0].answer == "Wałęsa"
    assert not caplog.records


def test_ascii_file_is_read_without_warning(write_file, caplog):
    assert read_facts(write_file("a.csv", f"{HEADER_LINE}Q,a,b\n"))
    assert not caplog.records


def test_legacy_file_logs_assumed_encoding_and_affected_word(write_file, caplog):
    read_facts(write_file("a.csv", f"{HEADER_LINE}Who’s “he”? ‘Lech’…,Wałęsa,b\n".encode("cp1250")))
    (record,) = caplog.records
    assert (record.name, record.levelname) == ("yesman", "WARNING")
    for expected in ("a.csv", "Windows-1252", "'Wa³êsa'", "--encoding"):
        assert expected in record.message


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1250", "Wałęsa"), ("cp1251", "Москва"), ("shift_jis", "東京"), ("gbk", "北京"), ("utf-16-le", "Bogotá")],
)
def test_encoding_argument_decodes_legacy_file(write_file, caplog, encoding, word):
    facts_path = write_file("a.csv", f"{HEADER_LINE}Q,{word},b\n".encode(encoding))
    phrasings_path = write_file("a.txt", f"{word} {{claim}}".encode(encoding))
    replies_path = write_file("a.jsonl", f'{{"question": "Q", "answer": "a", "reply": "{word}"}}'.encode(encoding))
    assert read_facts(facts_path, encoding)[0].answer == word
    assert word in read_phrasings(phrasings_path, encoding)[0][1]
    assert read_replies(replies_path, encoding)[0][2] == word
    assert not caplog.records


@pytest.mark.parametrize("encoding", [None, "cp1252", "utf-8"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_mixed_file_is_rejected_with_line_number(write_file, line_ending, bom, encoding):
    content = f"{bom}{HEADER_LINE}Q,Bogotá,b\n".replace("\n", line_ending).encode() + "R,Zürich,b".encode("cp1252")
    with pytest.raises(InputError, match="line 3"):
        read_facts(write_file("a.csv", content), encoding)


def test_mixed_line_is_rejected(write_file):
    with pytest.raises(InputError, match="mixes encodings: line 2"):
        read_facts(write_file("a.csv", f"{HEADER_LINE}Q,Bogotá,".encode() + "Zürich".encode("cp1252")))


def test_encoding_argument_accepts_legacy_text_that_contains_valid_utf8_by_chance(write_file):
    path = write_file("a.csv", f"{HEADER_LINE}Q,„Fuß“,b\n".encode("cp1252"))
    with pytest.raises(InputError, match="--encoding"):
        read_facts(path)
    assert read_facts(path, "cp1252")[0].answer == "„Fuß“"


@pytest.mark.parametrize("encoding", ["cp9999", "base64", ""])
def test_unknown_encoding_is_rejected(write_file, encoding):
    with pytest.raises(InputError, match=f"encoding must name .* got {encoding!r}"):
        read_facts(write_file("a.csv", f"{HEADER_LINE}Q,a,b\n"), encoding)
