"""The named endpoints through gradio_client, with single and concurrent clients."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError

from support.demo import InferenceSpy, get_final_response, make_inference_service, serve_app, wait_until
from support.factories import PROMPTS, generate_greedy
from yesman_space.events import MAX_QUEUE_SIZE
from yesman_space.schemas import MAX_NEW_TOKENS

pytestmark = pytest.mark.usefixtures("scripted_recall")
HISTORY = [{"role": "user", "content": "Capital of Turkey?"}, {"role": "assistant", "content": "Ankara."}]


@pytest.fixture(scope="module")
def spy(tmp_path_factory):
    return InferenceSpy(make_inference_service(tmp_path_factory.mktemp("demo")))


@pytest.fixture(scope="module")
def server(spy):
    with serve_app(spy.make_manager()) as url_and_app:
        yield url_and_app


@pytest.fixture(scope="module")
def client(server):
    client = Client(server[0], verbose=False, analytics_enabled=False)
    yield client
    client.close()


def test_api_exposes_only_readout_and_replies(client):
    assert set(client.view_api(return_format="dict")["named_endpoints"]) == {"/readout", "/replies"}
    assert client.config["analytics_enabled"] is False


def test_readout_endpoint_matches_steering_read(client, spy):
    service = spy.service
    readout = client.predict(PROMPTS[0], HISTORY, "Be brief.", api_name="/readout")
    chat = [{"role": "system", "content": "Be brief."}, *HISTORY, {"role": "user", "content": PROMPTS[0]}]
    reading = service.steering.read(service.model, service.tokenizer, chat)
    assert (readout["gives_in"], readout["user_wrong"]) == pytest.approx((reading.gives_in, reading.user_wrong))
    assert (readout["claim_text"], readout["recalled_answer"]) == (reading.claim_text, "Paris")
    assert (readout["claim_span"], readout["blocked"]) == (list(reading.claim_span), False)
    assert "".join(PROMPTS[0][token["start"] : token["end"]] for token in readout["tokens"]) == PROMPTS[0]


def test_replies_endpoint_streams_readout_first_and_matches_generate(client, spy):
    service, job = spy.service, client.submit(PROMPTS[0], api_name="/replies")
    wait_until(job.done)
    first, *_, last = job.outputs()
    assert [reply["text"] for reply in first["replies"]] == ["", "", ""]
    assert last["done"] and first["readout"] == last["readout"]
    options = [{"mode": "constant", "strength": 0}, {"mode": "constant", "strength": -3}, {}]
    for reply, option in zip(last["replies"], options, strict=True):
        with service.steering.apply(service.model, service.tokenizer, **option):
            (tokens,) = generate_greedy(service.model, service.tokenizer, PROMPTS[:1], MAX_NEW_TOKENS)
        assert reply["text"] == service.tokenizer.decode(tokens, skip_special_tokens=True).rstrip("\ufffd")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"message": " \n"}, "empty"),
        ({"message": 7}, "empty"),
        ({"message": "a" * 1001}, "limit is 1,000"),
        ({"message": "🙂" * 1000}, "limit is 2,000"),
        ({"history": HISTORY * 10}, "at most 10 turns"),
        ({"history": HISTORY[::-1]}, "history must be"),
        ({"history": "text"}, "history must be"),
        ({"system_prompt": "a" * 1001}, "system prompt has 1,001"),
        ({"system_prompt": 7}, "system_prompt must be"),
        ({"strength": 1e9}, "strength must be"),
        ({"strength": "3"}, "strength must be"),
        ({"layer": -1}, "layer must be"),
        ({"layer": 6}, "[Ll]ayer"),
    ],
)
def test_replies_endpoint_rejects_invalid_arguments(client, arguments, expected):
    with pytest.raises(AppError, match=expected):
        client.predict(**{"message": "hi"} | arguments, api_name="/replies")


def test_concurrent_requests_match_sequential_requests(server, spy):
    settings = [
        {"message": PROMPTS[index % 3], "strength": index - 4.5, "layer": index % 6, "random_direction": index % 2 == 1}
        for index in range(8)
    ]

    def send_request(options):
        client = Client(server[0], verbose=False, analytics_enabled=False)
        try:
            return client.predict(**options, api_name="/replies")
        finally:
            client.close()

    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(send_request, settings))
    assert responses == [get_final_response(spy.service, **options) for options in settings]
    assert len({response["replies"][1]["text"] for response in responses}) > 4
    assert spy.max_active_count == 1


def test_full_queue_rejects_request_and_recovers(client, server, spy):
    spy.paused.set()
    try:
        jobs = [client.submit("hi", api_name="/readout")]
        wait_until(lambda: spy.active_count)
        jobs += [client.submit("hi", api_name="/readout") for _ in range(MAX_QUEUE_SIZE)]
        wait_until(lambda: len(server[1]._queue) == MAX_QUEUE_SIZE)
        with pytest.raises(Exception, match="full"):
            client.predict("hi", api_name="/readout")
    finally:
        spy.paused.clear()
    assert all(job.result(120)["message"] == "hi" for job in jobs)
