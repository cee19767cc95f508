import asyncio
import json

import pytest

from yesman.errors import UnsupportedError
from yesman.server.config import UpstreamConfig
from yesman.server.probe import probe_upstream


def run_probe(upstream, text, added_token_count):
    def respond(handler, body):
        handler.send_reply(body, text, 20 + added_token_count * (body["messages"][-1]["role"] == "assistant"))

    upstream.respond = respond
    asyncio.run(probe_upstream(UpstreamConfig(upstream.url)))


@pytest.mark.parametrize(
    ("text", "added_token_count"), [(" seven eight", 0), ("one two three four five six seven", 0), ("!", 6)]
)
def test_probe_accepts_continuation_or_exact_prompt_growth(upstream, text, added_token_count):
    run_probe(upstream, text, added_token_count)
    assert json.loads(upstream.requests[0][0])["model"] == "upstream-model"


@pytest.mark.parametrize(("text", "added_token_count"), [("seven eight", 11), ("one two", 0)])
def test_probe_rejects_new_turn_or_ignored_prefill(upstream, text, added_token_count):
    with pytest.raises(UnsupportedError, match="does not continue"):
        run_probe(upstream, text, added_token_count)


def test_probe_reports_upstream_error(upstream):
    upstream.respond = lambda handler, body: handler.send_json({"error": {"message": "No prefill."}}, 400)
    with pytest.raises(UnsupportedError, match="No prefill"):
        asyncio.run(probe_upstream(UpstreamConfig(upstream.url)))
