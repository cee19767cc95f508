"""Repo id validation and the Hub error wrapper."""

import httpx2
import pytest
from huggingface_hub.utils import hf_raise_for_status

from yesman_engine.errors import DownloadError, InputError
from yesman_engine.hub import is_valid_repo_id, wrap_hub_errors


@pytest.mark.parametrize("text", ["a/b", "Qwen/Qwen2.5-1.5B-Instruct", "my_org/" + "x" * 96])
def test_is_valid_repo_id_accepts_owner_and_name(text):
    assert is_valid_repo_id(text)


@pytest.mark.parametrize(
    "text", ["", "name", "a/b/c", "/b", "./b", "a/b.", "a/b--c", "a/b.git", "a/b\n", "é/b", "a b/c", "x" * 97 + "/b"]
)
def test_is_valid_repo_id_rejects_malformed_ids(text):
    assert not is_valid_repo_id(text)


@pytest.mark.parametrize(
    ("status", "headers", "body", "expected"),
    [
        (400, {}, {"errors": [{"message": '"base_model" is invalid'}]}, '400: "base_model" is invalid'),
        (
            403,
            {},
            {"error": "Private repository storage limit reached."},
            "403: Private repository storage limit reached",
        ),
        (429, {"Retry-After": "55"}, {}, "429 (too many requests); retry in 55 seconds"),
        (429, {"RateLimit": '"api";r=0;t=41'}, {}, "429 (too many requests); retry in 41 seconds"),
        (500, {}, {"error": "first\n\x1b[0m"}, "500: first [0m"),
    ],
)
def test_wrap_hub_errors_keeps_the_server_reason(status, headers, body, expected):
    response = httpx2.Response(status, headers=headers, json=body, request=httpx2.Request("POST", "http://127.0.0.1/"))
    with pytest.raises(DownloadError) as caught, wrap_hub_errors("publish"):
        hf_raise_for_status(response)
    assert str(caught.value) == f"Could not publish: the Hub answered {expected}."


@pytest.mark.parametrize("error", [InputError("invalid"), KeyError("key")], ids=repr)
def test_wrap_hub_errors_propagates_yesman_errors_and_unlisted_types(error):
    with pytest.raises(type(error)), wrap_hub_errors("read", error_types=(ValueError,)):
        raise error
