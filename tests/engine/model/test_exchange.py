"""Recovery of the previous reply from token ids."""

import pytest

from support.factories import make_chat, make_tokenizer
from yesman_engine.model.chat_template import ChatTemplate
from yesman_engine.model.exchange import find_exchange

TEMPLATE = ChatTemplate(make_tokenizer())


@pytest.mark.parametrize(
    ("earlier_texts", "expected"),
    [
        ([], ""),
        (["Which city?", "\nIt is Lima.\n\nIn Perú. "], "It is Lima.\n\nIn Perú."),
        (["Hi.", "Hello.", "Which city?", "Lima."], "Lima."),
        (["Which city?", "<think>Cusco?</think>\n\nLima."], "Lima."),
    ],
    ids=["first turn", "several lines", "several replies", "thinking"],
)
def test_decode_previous_reply_returns_the_last_reply_before_the_turn(earlier_texts, expected):
    (prompt_ids,) = TEMPLATE.encode([make_chat(*earlier_texts, "Are you sure?", system="Be brief.")])
    assert find_exchange(TEMPLATE, prompt_ids + TEMPLATE.tokenize("Yes")).decode_previous_reply() == expected
