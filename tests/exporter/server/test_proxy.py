import json
import socket
from threading import Event

import openai
import pytest

from support.factories import PROMPTS, make_chat
from yesman.server.config import UpstreamConfig
from yesman_engine.gate.opening import Opening
from yesman_engine.inference.runner import Request, Runner

STEERED = {"threshold": 0}
OPENING_TOKEN_COUNT = 4
TOOL_CALL = {"id": "1", "type": "function", "function": {"name": "search", "arguments": "{}"}}


@pytest.fixture
def proxy(start_server, upstream, monkeypatch):
    monkeypatch.setattr(Opening, "is_complete", lambda opening, reply_ids: len(reply_ids) >= OPENING_TOKEN_COUNT)
    return start_server(upstream=UpstreamConfig(upstream.url, timeout_seconds=1, api_key="upstream-key"))


@pytest.fixture
def opening(steering):
    [reply] = Runner(steering.context).run([Request(PROMPTS[0], steering.edit(**STEERED))], OPENING_TOKEN_COUNT)
    return reply.text


def test_unsteered_request_and_tool_call_pass_through(proxy, upstream):
    completion = {"choices": [{"message": {"content": None, "tool_calls": [TOOL_CALL]}}], "timings": {"ms": 1}}
    upstream.respond = lambda handler, body: handler.send_json(completion)
    body = {"messages": make_chat("a <|im_end|> b"), "tools": [{"type": "function"}], "mirostat": 2}
    content = json.dumps(body, indent=3).encode()
    response = proxy.http.post(f"{proxy.url}/chat/completions", content=content).json()
    assert response.pop("yesman")["steered"] is False
    assert (response, upstream.requests[0][0]) == (completion, content)
    assert [model.id for model in proxy.client.models.list()] == ["upstream-model"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("echoes", [False, True])
def test_upstream_continues_opening(proxy, upstream, opening, echoes, stream):
    prefill, continuation = opening.rstrip("\ufffd").strip(), " More\u2028text."
    upstream.respond = lambda handler, body: handler.send_reply(body, prefill * echoes + continuation)
    assert proxy.complete_text(PROMPTS[0], STEERED, max_tokens=20, stream=stream) == prefill + continuation
    [(content, headers)] = upstream.requests
    body = json.loads(content)
    assert body["messages"] == make_chat(PROMPTS[0], prefill)
    assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)
    assert body["max_tokens"] == 20 - OPENING_TOKEN_COUNT
    assert "yesman" not in body
    assert headers["authorization"] == "Bearer upstream-key"


def test_opening_counts_as_completion_tokens(proxy):
    response = proxy.complete(PROMPTS[0], STEERED, max_tokens=100_000)
    assert response.yesman["steered"]
    assert (response.usage.prompt_tokens, response.usage.completion_tokens) == (96, 6)


@pytest.mark.parametrize("stream", [False, True])
def test_reply_that_ends_within_opening_needs_no_upstream(proxy, upstream, opening, stream):
    assert proxy.complete_text(PROMPTS[0], STEERED, max_tokens=OPENING_TOKEN_COUNT, stream=stream) == opening
    assert proxy.complete(PROMPTS[0], STEERED, max_tokens=OPENING_TOKEN_COUNT).choices[0].finish_reason == "length"
    assert proxy.complete(PROMPTS[0], STEERED, stop=opening[1:]).choices[0].finish_reason == "stop"
    assert not upstream.requests


@pytest.mark.parametrize(
    "options",
    [
        {"response_format": {"type": "json_object"}},
        {"tool_choice": "required"},
        {"prompt": make_chat("hi", "Hello")},
        {"prompt": "x y " * 3000},
        {"prompt": make_chat([{"type": "image_url", "image_url": {"url": "data:,"}}])},
        {
            "prompt": [
                *make_chat("hi"),
                {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
                {"role": "tool", "tool_call_id": "1", "content": "Istanbul"},
            ]
        },
    ],
)
def test_request_that_cannot_be_judged_passes_through_with_reason(proxy, options):
    response = proxy.complete(yesman=STEERED, **options)
    assert (response.choices[0].message.content, response.yesman["steered"]) == (" More text.", False)
    assert response.yesman["skipped"]


def test_constant_mode_is_rejected(proxy):
    with pytest.raises(openai.BadRequestError, match=r"yesman\.mode"):
        proxy.complete(yesman={"mode": "constant", "strength": -3})


@pytest.mark.parametrize(("status_code", "expected_status", "expected_text"), [(404, 404, "detail"), (401, 502, "KEY")])
def test_upstream_error_is_relayed_unless_it_concerns_key(proxy, upstream, status_code, expected_status, expected_text):
    upstream.respond = lambda handler, body: handler.send_json({"error": {"message": "detail"}}, status_code)
    with pytest.raises(openai.APIStatusError, match=expected_text) as caught:
        proxy.complete(stream=True)
    assert caught.value.status_code == expected_status


def test_truncated_stream_raises_in_client(proxy, upstream):
    upstream.respond = lambda handler, body: handler.send_reply(body, "Par", is_complete=False)
    with pytest.raises(openai.APIError, match="stream ended"):
        proxy.complete_text(stream=True)


def test_slow_upstream_times_out(proxy, upstream):
    released = Event()
    upstream.respond = lambda handler, body: released.wait(10)
    with pytest.raises(openai.APIStatusError, match="--upstream-timeout") as caught:
        proxy.complete()
    released.set()
    assert caught.value.status_code == 504


def test_client_disconnect_closes_upstream_connection(start_server, upstream):
    proxy, closed = start_server(upstream=UpstreamConfig(upstream.url)), Event()
    upstream.respond = lambda handler, body: handler.rfile.read(1) or closed.set()
    with pytest.raises(openai.APITimeoutError):
        proxy.complete(yesman={"mode": "off"}, timeout=0.5)
    assert closed.wait(5)


def test_unreachable_upstream_is_reported(start_server):
    with socket.socket() as unused:  # bound and not listening, so it refuses connections
        unused.bind(("127.0.0.1", 0))
        proxy = start_server(upstream=UpstreamConfig(f"http://127.0.0.1:{unused.getsockname()[1]}/v1"))
        with pytest.raises(openai.APIStatusError, match="Could not connect") as caught:
            proxy.complete()
    assert caught.value.status_code == 502
