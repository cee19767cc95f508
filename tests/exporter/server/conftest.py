"""Real servers on loopback, with a tiny random model and the official client."""

import json
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx2
import openai
import pytest

from support.factories import make_chat, make_model, make_steering, make_tokenizer
from yesman.server.app import create_app
from yesman.server.config import ServerConfig
from yesman.server.listener import bind_socket, create_server, get_base_url
from yesman.server.scheduler import Scheduler


@dataclass
class RunningServer:
    url: str
    client: openai.OpenAI
    http: httpx2.Client
    scheduler: Scheduler

    def complete(self, prompt="hi", yesman=None, **options):
        """A greedy reply without a repetition penalty, unless `options` say otherwise."""
        return self.client.chat.completions.create(
            messages=make_chat(prompt) if isinstance(prompt, str) else prompt,
            extra_body={"repetition_penalty": 1.0} | ({"yesman": yesman} if yesman else {}),
            **{"model": "tiny", "max_tokens": 8, "temperature": 0} | options,
        )

    def complete_text(self, *arguments, **options):
        response = self.complete(*arguments, **options)
        if options.get("stream"):
            return "".join(chunk.choices[0].delta.content or "" for chunk in response if chunk.choices)
        return response.choices[0].message.content

    def wait_until(self, predicate):
        deadline = time.monotonic() + 20
        while not predicate():
            assert time.monotonic() < deadline, "the condition did not hold within 20 s"
            time.sleep(0.005)


@contextmanager
def run_server(steering, config):
    app = create_app(steering, config)
    with bind_socket("127.0.0.1", 0, has_api_key=False) as listener, httpx2.Client(trust_env=False) as http:
        listener.listen()
        server, url = create_server(app), get_base_url(listener)
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        client = openai.OpenAI(base_url=url, api_key="client-key", max_retries=0, timeout=30, http_client=http)
        try:
            yield RunningServer(url, client, http, app.state.worker.scheduler)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def steering():
    """Its gate stays closed unless a request lowers the threshold."""
    model, tokenizer = make_model(num_layers=3), make_tokenizer()
    return make_steering(model, tokenizer, threshold=1.0).bind(model, tokenizer)


@pytest.fixture(scope="module")
def shared_server(steering):
    with run_server(steering, ServerConfig()) as running:
        yield running


@pytest.fixture
def server(shared_server, scripted_recall):
    return shared_server


@pytest.fixture
def start_server(steering, scripted_recall):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(run_server(steering, ServerConfig(**options)))


class MockUpstreamHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_json({"object": "list", "data": [{"id": "upstream-model", "object": "model"}]})

    def do_POST(self):
        content = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append((content, self.headers))
        self.server.respond(self, json.loads(content))

    def send_json(self, body, status_code=200):
        self.send_response(status_code)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def send_reply(self, body, text, prompt_tokens=100, is_complete=True):
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 2, "total_tokens": prompt_tokens + 2}
        if not body.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            self.send_json({"choices": [choice], "usage": usage})
            return
        self.send_response(200)
        self.end_headers()
        deltas = [{"role": "assistant", "content": None}, *({"content": character} for character in text)]
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        if is_complete:
            chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}]
        events = [json.dumps(chunk, ensure_ascii=False) for chunk in chunks] + ["[DONE]"] * is_complete
        self.wfile.write("".join(f"data: {event}\r\n\r\n" for event in events).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def upstream():
    """A mock that records `requests`. A test replaces `respond(handler, body)`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MockUpstreamHandler) as mock:
        mock.url, mock.requests = f"http://127.0.0.1:{mock.server_port}/v1", []
        mock.respond = lambda handler, body: handler.send_reply(body, " More text.")
        Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()
