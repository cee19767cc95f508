import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import openai
import pytest

from support.factories import PROMPTS, make_chat
from yesman_engine.inference.batch import ReplyBatch
from yesman_engine.inference.prefix_tree import PrefixTree

MODES = [{"mode": "off"}, {"threshold": 0}, {"mode": "constant", "strength": -2}]
REQUESTS = [
    {"prompt": prompt, "yesman": MODES[index % 3], "temperature": index % 2, "seed": index, "stream": index < 4}
    for index, prompt in enumerate(PROMPTS)
]


def complete_concurrently(server, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return [pool.submit(server.complete_text, **request) for request in requests]


@pytest.fixture
def batch_sizes(monkeypatch):
    """The row count of each step. The first step waits for the test's other requests to arrive."""
    sizes, step = [], ReplyBatch.step

    def record_step(batch):
        time.sleep(0 if sizes else 0.3)
        sizes.append(len(batch.rows))
        step(batch)

    monkeypatch.setattr(ReplyBatch, "step", record_step)
    return sizes


@pytest.fixture
def endless_replies(monkeypatch):
    """Steps make no progress until the returned event is set."""
    released, step = Event(), ReplyBatch.step

    def delay_step(batch):
        if released.wait(0.01) or not batch.rows[0].generation.tokens:
            step(batch)

    monkeypatch.setattr(ReplyBatch, "step", delay_step)
    return released


def test_batched_replies_equal_single_replies(server, start_server, batch_sizes):
    replies = [future.result() for future in complete_concurrently(start_server(), REQUESTS)]
    assert max(batch_sizes) > 1
    assert replies == [server.complete_text(**request) for request in REQUESTS]


def test_token_budget_bounds_batch_and_cache(server, start_server, batch_sizes):
    bounded = start_server(batch_tokens=400)
    replies = [future.result() for future in complete_concurrently(bounded, REQUESTS * 2)]
    assert max(batch_sizes) == 2
    assert all(segment.pool.capacity < 450 for segment in bounded.scheduler.batch.tree.segments)
    assert replies == [server.complete_text(**request) for request in REQUESTS] * 2
    with pytest.raises(openai.BadRequestError, match="max_tokens"):
        bounded.complete(max_tokens=400)


def test_failing_request_leaves_others_intact_and_logs_no_text(server, monkeypatch, caplog, batch_sizes):
    forward, failing_ids = PrefixTree.forward, server.scheduler.batch._context.chat_template.encode(["A secret."])[0]

    def fail_during_decoding(tree, rows):
        if any(
            row.tokens[: len(failing_ids)] == failing_ids and len(row.tokens) > len(failing_ids) + 2 for row in rows
        ):
            tree._assign_slots(0, rows)  # leaves slots that are assigned and not computed
            raise RuntimeError("A secret.")
        forward(tree, rows)

    monkeypatch.setattr(PrefixTree, "forward", fail_during_decoding)
    failed, *others = complete_concurrently(server, [{"prompt": "A secret."}, *REQUESTS])
    assert max(batch_sizes) > 1
    assert isinstance(failed.exception(), openai.InternalServerError)
    assert [future.result() for future in others] == [server.complete_text(**request) for request in REQUESTS]
    assert "RuntimeError" in caplog.text
    assert "secret" not in caplog.text.replace('raise RuntimeError("A secret.")', "") + str(failed.exception())


def test_next_turn_reuses_prefix_and_gets_same_reply(start_server):
    chat = make_chat(PROMPTS[0] * 4, "No.", PROMPTS[1])
    cached, uncached = start_server(), start_server(max_cached_sequences=0)
    replies, token_counts = [], []
    for server in (cached, uncached):
        server.complete(chat[:1], {"threshold": 0})
        previous_count = server.scheduler.batch.tree.token_count
        replies.append(server.complete_text(chat, {"threshold": 0}))
        token_counts.append(server.scheduler.batch.tree.token_count - previous_count)
    assert replies[0] == replies[1]
    assert token_counts[0] < token_counts[1] - 50


def test_evicted_sequences_free_their_deltas(server, start_server):
    bounded = start_server(max_cached_sequences=1)
    for strength in (1, 2, 3, 4, 1):
        request = {"yesman": {"mode": "constant", "strength": strength}, "max_tokens": 3}
        assert bounded.complete_text(**request) == server.complete_text(**request)
    assert len(bounded.scheduler.batch.tree._deltas) == 3  # zero, the cached sequence's and the running one's


@pytest.mark.parametrize("stream", [False, True])
def test_disconnect_frees_row(server, endless_replies, stream):
    with pytest.raises(openai.APITimeoutError if not stream else Exception, match=r"(?i)timed out"):
        server.complete_text(stream=stream, timeout=0.3)
    server.wait_until(lambda: server.scheduler.is_idle and not server.scheduler.batch.rows)


def test_request_over_limit_is_rejected(start_server, endless_replies):
    server = start_server(max_requests=1)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(server.complete_text)
        server.wait_until(lambda: server.scheduler.running)
        with pytest.raises(openai.RateLimitError):
            server.complete()
        endless_replies.set()
    assert running.result() == server.complete_text()


def test_idle_worker_runs_no_iteration(server, monkeypatch):
    server.complete()
    server.wait_until(lambda: server.scheduler.is_idle)
    iterations = []
    monkeypatch.setattr(server.scheduler, "run_iteration", lambda: iterations.append(None))
    time.sleep(0.1)
    assert not iterations
