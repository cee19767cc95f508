import pytest

from yesman.server.detokenizer import Detokenizer


@pytest.mark.parametrize(
    ("text", "stop_strings", "expected"),
    [
        ("né 日本", [], "né 日本"),
        ("aab abc d", ["abc"], "aab "),
        ("ends in ab", ["abc"], "ends in ab"),
        ("a", ["a"], ""),
    ],
)
def test_pieces_join_to_text_before_stop_string(text, stop_strings, expected):
    detokenizer = Detokenizer(lambda tokens: bytes(tokens).decode(errors="replace"), stop_strings)
    pieces = []
    for token in text.encode():
        detokenizer.append_tokens([token])
        pieces.append(detokenizer.read_text(is_final=False))
    assert "".join(pieces) + detokenizer.read_text(is_final=True) == expected
