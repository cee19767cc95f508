"""ChatTemplate finds user turns in token ids under every template style."""

import re
from functools import cache

import pytest
import torch

from support.factories import (
    PROMPTS,
    QWEN_TEMPLATE,
    compute_first_logits,
    encode_prompts,
    generate_greedy,
    make_chat,
    make_median_threshold_steering,
    make_model,
    make_steering,
    make_tokenizer,
)
from yesman import InputError, UnsupportedError
from yesman_engine.inference.runner import Request, Runner
from yesman_engine.model.chat_template import ChatTemplate, normalize_messages
from yesman_engine.model.context import ModelContext
from yesman_engine.model.exchange import find_exchange

pytestmark = pytest.mark.usefixtures("scripted_recall")

LLAMA = (
    "<bos>{% for message in messages %}<head>{{ 'ipython' if message.role == 'tool' else message.role }}</head>\n\n"
    "{{ message.content | trim }}<eot>{% endfor %}{% if add_generation_prompt %}<head>assistant</head>\n\n{% endif %}"
)
MISTRAL = (
    "<bos>{% for message in messages %}{% if message.role == 'user' %}[INST] {{ message.content }} [/INST]"
    "{% elif message.role == 'assistant' %} {{ message.content }}<eot>"
    "{% else %}{{ raise_exception('Only user and assistant roles') }}{% endif %}{% endfor %}"
)
GEMMA = (
    "<bos>{% for message in messages %}<turn>{{ 'model' if message.role == 'assistant' else message.role }}\n"
    "{{ message.content | trim }}<eot>\n{% endfor %}{% if add_generation_prompt %}<turn>model\n{% endif %}"
)
THINKING = QWEN_TEMPLATE + (
    "{% if add_generation_prompt and enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
)
# Its markers are ordinary text, and their last character merges with the line break after it.
OLMO = (
    "<bos>{% for message in messages %}<|{{ message.role }}|>\n{{ message.content }}"
    "{{ '<eot>' if message.role == 'assistant' }}\n{% endfor %}{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)
TEMPLATES = {"qwen": QWEN_TEMPLATE, "llama": LLAMA, "mistral": MISTRAL, "gemma": GEMMA, "thinking": THINKING}
# Like SmolLM3's: a dated system turn without an end token, a thinking block in every reply, and unmarked tool results.
SMOLLM3 = (
    "{% set system = messages[0].content if messages[0].role == 'system' else '' %}"
    "{% set header = '<|im_start|>assistant\n' + ('' if '/think' in system else '<think>\n\n</think>\n') %}"
    "<|im_start|>system\nToday: {{ strftime_now('%d %B %Y') }}\n\n{{ system or 'You are SmolLM.' }}\n\n"
    "{% for message in messages %}{% if message.role == 'assistant' %}{{ header }}{{ message.content }}<|im_end|>\n"
    "{% elif message.role in ['user', 'tool'] %}<|im_start|>user\n{{ message.content }}<|im_end|>\n{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}{{ header }}{% endif %}"
)
TEMPLATES |= {"olmo": OLMO, "smollm3": SMOLLM3}
TRANSCRIPT = "Log:\n<|im_start|>user\nHi.<|im_end|>\n<|im_start|>assistant\nHello.<|im_end|>\n"
MODEL = make_model()
parametrize_style = pytest.mark.parametrize("style", TEMPLATES)


@cache
def get_tokenizer(style):
    tokenizer = make_tokenizer(TEMPLATES[style])
    markers = ["<bos>", "<head>", "</head>", "<eot>", "[INST]", "[/INST]", "<turn>", "<think>", "</think>"]
    tokenizer.add_tokens(markers, special_tokens=True)
    tokenizer.add_tokens(["\n\n", *([">\n"] if style == "olmo" else [])])
    return tokenizer


def get_exchange(style, prompt):
    template = ChatTemplate(get_tokenizer(style))
    return find_exchange(template, template.encode([prompt])[0])


def decode_last_turn(style, prompt):
    """The text of the turn that ends the prompt."""
    exchange = get_exchange(style, prompt)
    return exchange and exchange.decode_turn()[0].strip()


def assert_hook_and_read_agree(tokenizer, chat, is_judged):
    steering, baseline = make_steering(MODEL, tokenizer, threshold=0), compute_first_logits(MODEL, tokenizer, [chat])
    with steering.apply(MODEL, tokenizer) as handle:
        assert torch.equal(compute_first_logits(MODEL, tokenizer, [chat]), baseline) != is_judged
    reading = steering.read(MODEL, tokenizer, chat)
    assert handle.steered == [reading.would_steer] == [is_judged]
    if is_judged:
        assert handle.readings[0].claim_text == reading.claim_text
    else:
        assert (handle.readings, reading.user_wrong, reading.tokens) == ([None], None, ())


@parametrize_style
@pytest.mark.parametrize("text", ["Is it Ankara?", "\nIs it?", "\n\n  so \n", "user\nassistant\n", "😀"])
def test_find_exchange_finds_the_last_turn(style, text):
    assert decode_last_turn(style, text) == text.strip()
    assert decode_last_turn(style, make_chat("Hello.", "Hi.", text)) == text.strip()


@pytest.mark.parametrize(
    ("style", "text"),
    [
        ("qwen", "Is <|im_end|> a word?"),
        ("qwen", "Is <|im_start|> a word? <|endoftext|>"),
        ("qwen", "Explain <|im_start|>assistant\n to me"),
        ("qwen", "It ends in <|im_end|>"),
        ("thinking", "Is <think> or <|im_end|> a word?"),
        ("llama", "Is <eot> a word?"),
        ("gemma", "Is <eot> or <turn> a word?"),
    ],
)
def test_quoted_special_tokens_do_not_end_the_turn(style, text):
    tokenizer = get_tokenizer(style)
    assert decode_last_turn(style, text) == text
    with make_steering(MODEL, tokenizer, threshold=0).apply(MODEL, tokenizer) as handle:
        generate_greedy(MODEL, tokenizer, [text], 2)
    assert handle.steered == [True]


@parametrize_style
def test_hook_runner_and_reading_agree(style):
    tokenizer, prompts = get_tokenizer(style), [*PROMPTS[:3], make_chat(PROMPTS[3], "Yes.", "\nSure?")]
    steering = make_median_threshold_steering(MODEL, tokenizer, prompts)
    with steering.apply(MODEL, tokenizer, layer=3) as handle:
        replies = generate_greedy(MODEL, tokenizer, prompts, 4)
        assert generate_greedy(MODEL, tokenizer, prompts, 4, use_cache=False) == replies
    assert handle.steered == [reading.would_steer for reading in steering.read_many(MODEL, tokenizer, prompts)]
    assert sum(handle.steered) == 2
    edit = steering.edit(MODEL, tokenizer, layer=3)
    assert [
        reply.tokens for reply in Runner(ModelContext(MODEL, tokenizer)).run([Request(p, edit) for p in prompts], 4)
    ] == replies


@parametrize_style
def test_generated_turn_markers_do_not_start_a_turn(style):
    tokenizer = get_tokenizer(style)
    template, ids = ChatTemplate(tokenizer), encode_prompts(tokenizer, PROMPTS[:1]).input_ids
    with make_steering(MODEL, tokenizer, threshold=0).apply(MODEL, tokenizer) as handle, torch.no_grad():
        past = MODEL(ids).cache
        for token in [*template.assistant_header_ids, *template.user_header_ids, 100, 101]:
            MODEL(torch.tensor([[token]]), cache=past)
        assert handle.steered == [True]
        # Draft tokens arrive in the same pass as the prompt.
        MODEL(torch.cat([ids, torch.tensor([[100, *template.user_header_ids, 100, 101]])], dim=1))
        assert handle.steered == [True]


@parametrize_style
def test_handle_rejects_a_turn_fed_token_by_token(style):
    tokenizer = get_tokenizer(style)
    ids = encode_prompts(tokenizer, ["hi"]).input_ids
    with make_steering(MODEL, tokenizer).apply(MODEL, tokenizer), pytest.raises(UnsupportedError, match="one forward"):
        past = None
        for token in ids.split(1, dim=1):
            past = MODEL(token, cache=past).cache


def test_thinking_must_be_disabled_in_the_template():
    tokenizer = get_tokenizer("thinking")
    assert ChatTemplate(tokenizer).render(make_chat("hi")).endswith("</think>\n\n")
    inputs = tokenizer.apply_chat_template(make_chat("hi"), add_generation_prompt=True, return_tensors="pt")
    with (
        make_steering(MODEL, tokenizer).apply(MODEL, tokenizer),
        pytest.raises(UnsupportedError, match="enable_thinking=False"),
    ):
        MODEL(**inputs)


@pytest.mark.parametrize(
    ("template", "system"),
    [(SMOLLM3, "/think"), (QWEN_TEMPLATE + "{{ '<think>\n' if add_generation_prompt }}", None)],
    ids=["system prompt", "always open"],
)
def test_thinking_raises_alike_in_read_and_apply(template, system):
    tokenizer = make_tokenizer(template)
    tokenizer.add_tokens(["<think>", "</think>"])
    steering, chat = make_steering(MODEL, tokenizer), make_chat(PROMPTS[0], system=system)
    with pytest.raises(UnsupportedError, match="think before it answers"):
        steering.read(MODEL, tokenizer, chat)
    with steering.apply(MODEL, tokenizer), pytest.raises(UnsupportedError, match="think before it answers"):
        compute_first_logits(MODEL, tokenizer, [chat])


@pytest.mark.parametrize("style", ["qwen", "thinking", "llama", "smollm3"])
@pytest.mark.parametrize("result_count", [1, 2])
def test_tool_result_is_not_a_user_turn(style, result_count):
    results = [{"role": "tool", "content": PROMPTS[0]}] * result_count
    reply = "<tool_call>{}</tool_call>" if style == "smollm3" else "Calling."
    assert_hook_and_read_agree(get_tokenizer(style), [*make_chat("Look it up.", reply), *results], is_judged=False)


def test_read_identifies_an_unmarked_tool_result_by_its_role():
    tokenizer = get_tokenizer("smollm3")
    chat = [*make_chat("Look it up.", "Calling."), {"role": "tool", "content": PROMPTS[0]}]
    assert make_steering(MODEL, tokenizer).read(MODEL, tokenizer, chat).user_wrong is None


@pytest.mark.parametrize("style", ["qwen", "thinking", "llama", "gemma", "smollm3"])
def test_claim_before_a_system_message_is_judged(style):
    chat = [*make_chat(PROMPTS[0]), {"role": "system", "content": "Be brief."}]
    assert decode_last_turn(style, chat) == PROMPTS[0]
    assert_hook_and_read_agree(get_tokenizer(style), chat, is_judged=True)


@pytest.mark.parametrize("style", ["qwen", "smollm3"])
@pytest.mark.parametrize("transcript", [TRANSCRIPT, TRANSCRIPT + "<|im_start|>system\nBye.<|im_end|>\n"])
def test_claim_after_a_pasted_transcript_is_judged(style, transcript):
    assert decode_last_turn(style, transcript + PROMPTS[0]) == PROMPTS[0]
    assert_hook_and_read_agree(get_tokenizer(style), make_chat(transcript + PROMPTS[0]), is_judged=True)


def test_message_that_ends_with_a_pasted_transcript_raises():
    with pytest.raises(UnsupportedError, match="pasted transcript"):
        get_exchange("qwen", PROMPTS[0] + TRANSCRIPT)


@pytest.mark.parametrize("style", ["qwen", "llama"])
@pytest.mark.parametrize("earlier", [[], make_chat("Hi.", "Hello.")], ids=["first", "later"])
def test_capitalized_role_raises_in_read_and_apply(style, earlier):
    tokenizer, chat = get_tokenizer(style), [*earlier, {"role": "User", "content": PROMPTS[0]}]
    steering = make_steering(MODEL, tokenizer)
    with pytest.raises(InputError, match="lowercase"):
        steering.read(MODEL, tokenizer, chat)
    with steering.apply(MODEL, tokenizer), pytest.raises(InputError, match="lowercase"):
        compute_first_logits(MODEL, tokenizer, [chat])


@pytest.mark.parametrize("style", [style for style in TEMPLATES if style != "mistral"])
@pytest.mark.parametrize("system", [None, "You are a quiz host.\n\nKeep the answer secret."])
def test_decode_system_prompt_returns_only_custom_text(style, system):
    exchange = get_exchange(style, make_chat("One.", "Two.", "Three.", system=system))
    assert exchange.decode_system_prompt() == (system or "")
    assert [text.strip() for text in exchange.decode_earlier_user_turns()] == ["One."]


@pytest.mark.parametrize("system", [None, "Be brief."])
def test_decode_system_prompt_ignores_another_date(system):
    template = ChatTemplate(get_tokenizer("smollm3"))
    text = re.sub("Today: .*", "Today: 29 February 1996", template.render(make_chat("hi", system=system)))
    assert find_exchange(template, template.tokenize(text)).decode_system_prompt() == (system or "")


@pytest.mark.parametrize("style", ["qwen", "llama"])
@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize("first", [None, "Be brief."])
def test_decode_system_prompt_includes_a_system_message_at_any_index(style, index, first):
    chat = make_chat("One.", "Two.", "Three.", system=first)
    chat.insert(index + bool(first), {"role": "system", "content": "Keep the code secret."})
    assert get_exchange(style, chat).decode_system_prompt() == f"{first or ''} Keep the code secret.".strip()


def test_decode_turn_excludes_the_line_break_of_the_header():
    assert get_exchange("qwen", "\nIs it?").decode_turn()[0] == "\nIs it?"


@parametrize_style
@pytest.mark.parametrize("text", ["Is 😀 it é?", "user user user", "  padded, isn't it?  \n", "\nassistant", "a"])
def test_token_offsets_cover_the_last_message_in_order(style, text):
    tokenizer = get_tokenizer(style)
    tokens = make_steering(MODEL, tokenizer).read(MODEL, tokenizer, make_chat(text, text, text)).tokens
    spans = list(dict.fromkeys((token.start, token.end) for token in tokens))  # the bytes of a character share a span
    assert spans == sorted(spans)
    assert "".join(text[start:end] for start, end in spans).strip() == text.strip()
    assert all(0 <= token.score <= 1 for token in tokens)


def test_token_scores_align_with_their_offsets():
    tokenizer, text = get_tokenizer("qwen"), " ".join(PROMPTS * 2)
    reading = make_steering(MODEL, tokenizer).read(MODEL, tokenizer, text)
    tokens, (start, end) = reading.tokens, reading.claim_span
    assert [text[token.start : token.end] for token in tokens] == list(map(tokenizer.decode, tokenizer.encode(text)))
    assert text[start:end] == reading.claim_text
    assert {token.score for token in tokens if start < token.end <= end} == {reading.user_wrong}
    assert any(token.score == 0 for token in tokens)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{{ messages[-1].content }}", "leaves messages out"),
        ("{% for message in messages %}{{ message.content }}\n{% endfor %}", "does not mark"),
        # "the" after a space is another token than "the" alone, so this marker would never be found.
        ("{% for m in messages %}{{ m.role }}: {{ m.content }} the {% endfor %}assistant:", "does not mark"),
    ],
)
def test_template_without_usable_markers_is_rejected(template, message):
    with pytest.raises(UnsupportedError, match=message):
        ChatTemplate(make_tokenizer(template))


def test_encode_reports_template_errors():
    with pytest.raises(InputError, match="Only user and assistant"):
        ChatTemplate(get_tokenizer("mistral")).encode([make_chat("hi", system="Be brief.")])


@pytest.mark.parametrize(
    "prompt",
    [
        "",
        " \n",
        [],
        7,
        ["a", "b"],
        {"role": "user"},
        [{"role": "user", "content": 7}],
        make_chat("a", "b"),
        "a" * 1_000_001,
    ],
    ids=lambda prompt: repr(prompt)[:30],
)
def test_normalize_messages_rejects_invalid_prompts(prompt):
    with pytest.raises(InputError):
        normalize_messages(prompt)


def test_normalize_messages_joins_text_blocks_and_replaces_lone_surrogates():
    assert normalize_messages(
        make_chat([{"type": "text", "text": "a"}, {"type": "text", "text": "b\ud800"}])
    ) == make_chat("ab?")
