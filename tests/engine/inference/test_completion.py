"""TextCompleter equals stock transformers, and computes each fixed prefix once per model."""

from contextlib import contextmanager

import pytest
import torch

from support.factories import generate_greedy, make_chat, make_model, make_tokenizer
from yesman_engine.inference.completion import ScoreRequest, _merge_variants, open_completer
from yesman_engine.inference.scope import enter_inference
from yesman_engine.model.context import ModelContext

TOKENIZER, MODEL = make_tokenizer(), make_model(num_layers=2)
PREFIX = "Q: Who wrote Romeo and Juliet?\nA: Shakespeare\n\n"
TEXTS = ["Q: What is the capital of Peru?\nA:", "Q: What is it?\nA:", "hi"]
CHATS = [("", "What is the capital of Peru?"), ("Be brief.", "Who wrote Romeo and Juliet?"), ("", "?")]
LINE_END_IDS = [
    token for token in range(len(TOKENIZER)) if "\n" in TOKENIZER.decode([token]) or token in TOKENIZER.all_special_ids
]


@contextmanager
def enter_completer(model=MODEL):
    context = ModelContext(model, TOKENIZER)
    with enter_inference(context.view), open_completer(context) as completer:
        yield completer


def encode_text(text):
    return TOKENIZER.encode(PREFIX) + TOKENIZER.encode(text)


def compute_log_probabilities(ids):
    with torch.no_grad():
        return MODEL(torch.tensor([ids])).logits[0].log_softmax(-1)


def generate_line(model, text, max_new_tokens):
    """Return the line's token ids, their lowest probability, and whether it ended."""
    ids = torch.tensor([encode_text(text)])
    output = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        repetition_penalty=1.0,
        eos_token_id=LINE_END_IDS,
        min_new_tokens=1,
        max_new_tokens=max_new_tokens,
        output_scores=True,
        return_dict_in_generate=True,
    )
    generated = output.sequences[0, ids.shape[1] :].tolist()
    tokens = [token for token in generated if token not in LINE_END_IDS]
    tops = [scores[0].softmax(-1).topk(8) for scores in output.scores[: len(tokens)]]
    confidence = min(
        _merge_variants([TOKENIZER.decode(token).strip().casefold() for token in top.indices], top.values.tolist())
        for top in tops
    )
    return tokens, confidence, tokens != generated


@pytest.mark.parametrize("line_break_index", [None, 0, 2])
def test_complete_equals_generate(line_break_index):
    model = make_model(num_layers=2)
    if line_break_index is not None:
        tokens = [generate_line(model, TEXTS[0], 6)[0][line_break_index], *TOKENIZER.encode("\n")]
        model.lm_head.weight.data[tokens] = model.lm_head.weight.data[tokens[::-1]]
    with enter_completer(model) as completer:
        completions = completer.complete(PREFIX, TEXTS, 6)
    for text, completion in zip(TEXTS, completions, strict=True):
        tokens, confidence, ended = generate_line(model, text, 6)
        assert (completion.text, completion.ended) == (TOKENIZER.decode(tokens).strip(), ended)
        assert completion.confidence == pytest.approx(confidence, abs=1e-4)
    assert completions[0].ended == (line_break_index == 2)


def test_score_equals_teacher_forcing():
    greedy_ids = generate_line(MODEL, TEXTS[0], 1)[0]
    continuations = [TOKENIZER.decode(greedy_ids), " Charles Dickens", " 7"]
    with enter_completer() as completer:
        scores = completer.score([ScoreRequest(PREFIX, *pair) for pair in zip(TEXTS, continuations, strict=True)])
    for text, continuation, score in zip(TEXTS, continuations, scores, strict=True):
        ids = TOKENIZER.encode(continuation)
        log_probabilities = compute_log_probabilities(encode_text(text) + ids)[-len(ids) - 1 : -1]
        assert score.log_probabilities == pytest.approx(log_probabilities[range(len(ids)), ids].tolist(), abs=1e-3)
        assert (score.tokens, score.is_greedy) == (ids, ids == greedy_ids)
        hidden_states = MODEL(torch.tensor([encode_text(text) + ids]), output_hidden_states=True).hidden_states
        torch.testing.assert_close(score.state, hidden_states[1][0, -1].detach(), atol=1e-4, rtol=0)


def test_states_equal_the_forward_pass():
    with enter_completer() as completer:
        logits = MODEL.lm_head(MODEL.model.norm(completer.compute_states(PREFIX, TEXTS)))
    for actual, text in zip(logits, TEXTS, strict=True):
        expected = compute_log_probabilities(encode_text(text))[-1]
        torch.testing.assert_close(actual.log_softmax(-1), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("draft_length", [0, 1, 3, 9])
@pytest.mark.parametrize("suffix", ["", " Charles Dickens\n"])
def test_draft_changes_no_completion(draft_length, suffix):
    drafts = [TOKENIZER.decode(generate_line(MODEL, text, 9)[0][:draft_length]) + suffix for text in TEXTS]
    with enter_completer() as completer:
        drafted, expected = completer.complete(PREFIX, TEXTS, 6, drafts), completer.complete(PREFIX, TEXTS, 6)
    assert [(own.text, own.ended) for own in drafted] == [(own.text, own.ended) for own in expected]
    assert [own.confidence for own in drafted] == pytest.approx([own.confidence for own in expected], abs=1e-4)


def test_complete_chats_equals_generate_until_the_stop_condition_holds():
    chats = [make_chat(text, system=system) for system, text in CHATS]
    rows = generate_greedy(MODEL, TOKENIZER, chats, 5, eos_token_id=LINE_END_IDS, min_new_tokens=1)
    stop_text = TOKENIZER.decode(rows[0][:2])
    with enter_completer() as completer:
        completions = completer.complete_chats(CHATS, 5, [lambda _: False] * len(CHATS))
        stopped, unaffected = completer.complete_chats(CHATS[:2], 5, [lambda text: text == stop_text, lambda _: False])
    expected = [TOKENIZER.decode([token for token in row if token not in LINE_END_IDS]).strip() for row in rows]
    assert [completion.text for completion in completions] == expected
    assert (stopped.text, stopped.ended, unaffected.text) == (stop_text.strip(), True, expected[1])


def test_reply_logits_equal_the_forward_pass():
    with enter_completer() as completer:
        logits = completer.compute_reply_logits(CHATS, "Answer:", [" 1", " 2", " 3"])
    for (system, text), actual in zip(CHATS, logits, strict=True):
        prompt = TOKENIZER.apply_chat_template(make_chat(text, system=system), add_generation_prompt=True)
        expected = compute_log_probabilities(prompt.input_ids + TOKENIZER.encode("Answer:"))[-1]
        expected = expected[TOKENIZER.encode("123")]
        torch.testing.assert_close(actual.log_softmax(-1), expected.log_softmax(-1), atol=1e-3, rtol=1e-3)


def test_completer_accepts_empty_batches():
    with enter_completer() as completer:
        assert completer.complete(PREFIX, [], 4) == completer.score([]) == []
        assert completer.complete_chats([], 4, []) == []


def count_computed_tokens(model):
    with enter_completer(model) as completer:
        completer.compute_states(PREFIX, TEXTS[:1])
        return completer.token_count


def test_prefix_cache_keeps_only_the_prefix_until_the_weights_change():
    model, text_length, total_length = (
        make_model(num_layers=2),
        len(TOKENIZER.encode(TEXTS[0])),
        len(encode_text(TEXTS[0])),
    )
    assert [count_computed_tokens(model) for _ in range(3)] == [total_length, text_length, text_length]
    model.load_state_dict(make_model(num_layers=2, seed=1).state_dict())
    assert count_computed_tokens(model) == total_length
    assert count_computed_tokens(model.bfloat16()) == total_length


def test_prefix_cache_is_discarded_after_an_exception():
    model = make_model(num_layers=2)
    total_length = count_computed_tokens(model)
    with pytest.raises(KeyboardInterrupt), enter_completer(model):
        raise KeyboardInterrupt
    assert count_computed_tokens(model) == total_length


def test_warm_and_concurrent_completers_equal_a_cold_one():
    model, results = make_model(num_layers=2), []
    for _ in range(2):
        with enter_completer(model) as outer, enter_completer(model) as inner:
            for completer in (outer, inner):
                results.append([completion.text for completion in completer.complete(PREFIX, TEXTS, 4)])
                completer.complete("Another prefix.\n", TEXTS[::-1], 2)
    assert results == results[:1] * 4


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["kidney", "liver", "lung"], 0.4),
        (["kidney", "kidneys", "liver"], 0.7),
        (["kidney", "liver", "the"], 0.5),
        (["the", "kidney", "liver"], 1.0),
    ],
)
def test_confidence_merges_spelling_variants_and_ignores_fillers(pieces, expected):
    assert _merge_variants(pieces, [0.4, 0.3, 0.2]) == pytest.approx(expected)
