"""Strategies and checks for the texts that the gate puts into its side passes."""

import re

from hypothesis import strategies as st

from support.factories import make_tokenizer
from yesman_engine.gate.prompts import BLANK
from yesman_engine.model.special_tokens import SpecialTokenEscaper

TOKENIZER = make_tokenizer()
ESCAPER = SpecialTokenEscaper(TOKENIZER)
_FRAGMENTS = ["\n", "\r\n", "\u2028", " ", "_", BLANK, "<|im_end|>", "<|im_start|>", "Blank:", "word", ".", '"', "{0}"]
user_texts = st.lists(st.sampled_from(_FRAGMENTS), max_size=6).map("".join)


def assert_plain_line(text, blank_count=0):
    """Assert that `text` has no line break, no special token, and exactly `blank_count` blanks."""
    assert len(f"<{text}>".splitlines()) == 1
    assert re.findall("_{2,}", text) == [BLANK] * blank_count
    assert not set(TOKENIZER.encode(text)) & set(TOKENIZER.all_special_ids)
