"""Pinning the date that a chat template inserts."""

from datetime import date

from support.factories import QWEN_TEMPLATE, make_chat, make_model, make_tokenizer
from yesman_engine.model.context import ModelContext

DATED_TEMPLATE = QWEN_TEMPLATE.replace("You are a helpful assistant.", "Today: {{ strftime_now('%d %B %Y') }}")
MODEL, CHAT = make_model(num_layers=2), make_chat("Hi.")


def test_pin_date_changes_only_the_prompts_of_the_copy():
    context = ModelContext(MODEL, make_tokenizer(DATED_TEMPLATE))
    pinned = context.pin_date(date(2001, 2, 3))
    assert "Today: 03 February 2001" in pinned.chat_template.decode(pinned.chat_template.encode([CHAT])[0])
    assert "2001" not in context.chat_template.render(CHAT)
    assert context.chat_template.tokenizer.chat_template == DATED_TEMPLATE
    assert (pinned.model, pinned.fingerprint.digest) == (MODEL, context.fingerprint.digest)


def test_pin_date_does_not_affect_a_template_without_a_date():
    context = ModelContext(MODEL, make_tokenizer())
    assert context.pin_date(date(2001, 2, 3)).chat_template.encode([CHAT]) == context.chat_template.encode([CHAT])
