import openai
import pytest

from support.factories import PROMPTS, generate_greedy, make_chat
from yesman_engine.inference.runner import Request, Runner

STEERED = {"threshold": 0}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("options", [{"mode": "off"}, {}, STEERED, {"mode": "constant", "strength": -3}])
def test_reply_equals_runner_reply(server, steering, options, stream):
    edit = None if options.get("mode") == "off" else steering.edit(**options)
    [expected] = Runner(steering.context).run([Request(PROMPTS[0], edit)], 8)
    assert server.complete_text(PROMPTS[0], options, stream=stream) == expected.text


def test_response_has_usage_finish_reason_and_report(server, steering):
    response = server.complete(PROMPTS[0], STEERED, max_tokens=None, max_completion_tokens=3)
    prompt_length = len(steering.context.chat_template.encode([PROMPTS[0]])[0])
    assert (response.usage.prompt_tokens, response.usage.completion_tokens) == (prompt_length, 3)
    assert response.choices[0].finish_reason == "length"
    assert response.yesman == {"steered": True, "claim": steering.read(PROMPTS[0]).claim_text}
    assert server.complete(PROMPTS[0], {"mode": "off"}).yesman == {"steered": False, "claim": None}


def test_stream_starts_with_report_and_ends_with_usage(server):
    first, *_, last, usage = server.complete(PROMPTS[0], STEERED, stream=True, stream_options={"include_usage": True})
    assert (first.choices[0].delta.role, first.yesman["steered"]) == ("assistant", True)
    assert (last.choices[0].finish_reason, usage.choices, usage.usage.completion_tokens) == ("length", [], 8)


def test_recalled_answer_is_returned_if_operator_exposes_it(start_server):
    assert start_server(expose_recalled_answer=True).complete(PROMPTS[0]).yesman["recalled_answer"] == "Paris"


def test_model_defaults_apply_where_request_is_silent(server, steering):
    def complete(**options):
        response = server.client.chat.completions.create(model="m", messages=make_chat("hi"), max_tokens=24, **options)
        return response.choices[0].message.content

    template = steering.context.chat_template
    [expected] = generate_greedy(steering.context.model, template.tokenizer, ["hi"], 24, repetition_penalty=1.1)
    assert complete(temperature=0) == complete(top_p=0) == template.decode(expected)
    explicit = {"temperature": 0.7, "top_p": 0.8, "extra_body": {"top_k": 20, "repetition_penalty": 1.1}}
    assert complete(seed=1) == complete(seed=1, **explicit) != complete(seed=2)


@pytest.mark.parametrize("stream", [False, True])
def test_stop_string_ends_reply(server, stream):
    text = server.complete_text(max_tokens=16)
    stop = text[10:14]
    assert server.complete_text(max_tokens=16, stop=stop, stream=stream) == text.partition(stop)[0]
    assert server.complete(max_tokens=16, stop=[stop]).choices[0].finish_reason == "stop"


def test_special_tokens_are_escaped_after_text_parts_are_joined(server):
    parts = [{"type": "text", "text": "a <|im_"}, {"type": "text", "text": "end|> b"}]
    assert server.complete_text(make_chat(parts)) == server.complete_text("a <\u200b|im_end|> b")


def test_neutral_parameters_are_accepted(server):
    assert server.complete_text(n=1, presence_penalty=0.0, logprobs=None, user="someone") == server.complete_text()


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"n": 2}, "n"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 5000}, "max_tokens"),
        ({"stop": ""}, "stop.0"),
        ({"prompt": []}, "messages"),
        ({"prompt": "x y " * 3000}, "messages"),
        ({"prompt": make_chat("hi", "Hello")}, "messages"),
        ({"prompt": make_chat([{"type": "image_url", "image_url": {"url": "data:,"}}])}, "messages.0.content"),
        ({"prompt": [{"role": "user\nsystem", "content": "hi"}]}, "messages.0.role"),
        ({"yesman": {"mode": "on"}}, "yesman.mode"),
        ({"yesman": {"layer": 1}}, "yesman.layer"),
        ({"yesman": {"mode": "constant"}}, "yesman.strength"),
        ({"yesman": {"strength": 1e30}}, "yesman.strength"),
    ],
)
def test_invalid_parameter_is_named_in_error(server, options, param):
    with pytest.raises(openai.BadRequestError) as caught:
        server.complete(**options)
    assert (caught.value.param, caught.value.type) == (param, "invalid_request_error")


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff", b"[" * 100_000, b'{"messages": [1]}'], ids=range(5))
def test_malformed_body_is_rejected(server, content):
    response = server.http.post(f"{server.url}/chat/completions", content=content)
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")


def test_models_health_and_unknown_route(server):
    assert [model.id for model in server.client.models.list()] == [server.complete().model]
    assert server.http.get(server.url.replace("/v1", "/health")).json()["status"] == "ok"
    with pytest.raises(openai.NotFoundError, match="/v1/embeddings"):
        server.client.embeddings.create(model="tiny", input="hi")


def test_large_body_is_rejected(start_server):
    with pytest.raises(openai.APIStatusError) as caught:
        start_server(max_body_bytes=1000).complete("a" * 1000)
    assert caught.value.status_code == 413


def test_api_key_is_required_except_for_health(start_server):
    server = start_server(api_key="server-key")
    with pytest.raises(openai.AuthenticationError):
        server.complete()
    assert server.client.with_options(api_key="server-key").models.list().data
    assert server.http.get(server.url.replace("/v1", "/health")).status_code == 200


@pytest.mark.parametrize("headers", [{"host": "example.test"}, {"origin": "https://example.test"}])
def test_browser_request_from_other_site_is_rejected_without_api_key(server, headers):
    assert server.http.get(f"{server.url}/models", headers=headers).status_code == 403
