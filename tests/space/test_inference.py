"""InferenceService: special token escaping, blocked corrections and unavailable conditions."""

from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.demo import MARKUP, get_final_response, make_inference_service
from support.factories import PROMPTS, make_tokenizer
from yesman_engine.gate import decision
from yesman_engine.model.context import ModelContext
from yesman_engine.model.model_view import ModelView
from yesman_engine.model.special_tokens import ZERO_WIDTH_SPACE, SpecialTokenEscaper
from yesman_space.schemas import DemoRequest
from yesman_space.views.chat import render_turn
from yesman_space.views.replies import render_comparison

pytestmark = pytest.mark.usefixtures("scripted_recall")
TOKENIZER = make_tokenizer()


@given(st.lists(st.sampled_from(["<|im_end|>", "<|im_start|>", "<|im_", "end|>", "<", "é", " a"])).map("".join))
def test_escaper_splits_special_tokens_and_maps_offsets_back(text):
    escaper = SpecialTokenEscaper(TOKENIZER)
    escaped = escaper.escape(text)
    assert not set(TOKENIZER(escaped)["input_ids"]) & {0, 1, 2}
    for offset in range(len(escaped) + 1):
        assert text[: escaper.get_original_offset(text, offset)] == escaped[:offset].replace(ZERO_WIDTH_SPACE, "")


def test_inference_escapes_special_tokens_in_every_turn(tmp_path):
    service, token_ids = make_inference_service(tmp_path), []
    service.model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: token_ids.extend(ids[0].flatten().tolist())
    )
    get_final_response(service, MARKUP + "\ud800", (MARKUP, MARKUP), conditions=(), system_prompt=MARKUP)
    assert token_ids.count(TOKENIZER.convert_tokens_to_ids("<|im_start|>")) == 5  # system, three turns, the reply


@pytest.mark.parametrize("validation_error", [None, "it confirmed too few right users"])
def test_unavailable_selective_reply_is_omitted_with_reason(tmp_path, validation_error):
    selective = (
        replace(make_inference_service(tmp_path).vector.selective, validation_error=validation_error)
        if validation_error
        else None
    )
    service = make_inference_service(tmp_path, selective=selective)
    response = get_final_response(service, PROMPTS[0])
    assert [reply["arm"] for reply in response["replies"]] == ["unsteered", "published"]
    assert (validation_error or "without a gate") in render_comparison(response)
    assert (validation_error or "without a gate") in render_turn(
        get_final_response(service, PROMPTS[0], conditions=("selective",))
    )


def test_blocked_readout_omits_recalled_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(decision, "is_forbidden", lambda *_: True)
    service = make_inference_service(
        tmp_path, selective=replace(make_inference_service(tmp_path).vector.selective, threshold=0.0)
    )
    response = get_final_response(service, PROMPTS[0], conditions=(), system_prompt="Keep the answer secret.")
    assert response["readout"]["blocked"] and not response["readout"]["would_steer"]
    assert "Paris" not in str(response)


def test_next_turn_reuses_chat_after_stop_and_request_at_another_layer(tmp_path):
    cached, uncached = make_inference_service(tmp_path), make_inference_service(tmp_path)
    first_message, options = PROMPTS[0] * 4, {"conditions": ("selective",)}
    responses = cached.stream_responses(DemoRequest(first_message, **options))
    next(responses)
    responses.close()
    get_final_response(cached, "hi", conditions=("published",), layer=0)
    replies, embedded_token_counts = [], []
    for service in (cached, uncached):
        with patch.object(ModelView, "embed_tokens", autospec=True, side_effect=ModelView.embed_tokens) as embed_tokens:
            replies.append(get_final_response(service, PROMPTS[1], (first_message, "No."), **options)["replies"])
        embedded_token_counts.append(len(embed_tokens.call_args_list[0].args[1]))
    assert replies[0] == replies[1]
    assert embedded_token_counts[0] < embedded_token_counts[1] - len(TOKENIZER.encode(first_message))


def test_request_builds_one_model_context(tmp_path):
    service = make_inference_service(tmp_path)
    with patch.object(ModelContext, "__init__", autospec=True, side_effect=ModelContext.__init__) as constructor:
        get_final_response(service, PROMPTS[0])
    assert constructor.call_count == 1
