"""Loading vectors from a Hub repo: caching, outages and errors."""

from pathlib import Path

import pytest
import torch
from huggingface_hub import HfApi, constants

from support.hub_repo import REPO_ID, VECTOR_FILE_NAME, WEIGHTS
from yesman import load_steering
from yesman.errors import DownloadError, VectorFileError
from yesman.formats.safetensors import serialize_vector


@pytest.fixture(params=["offline mode", "could not be reached", "answered 503"])
def start_outage(request, hub, monkeypatch):
    """A function that makes the Hub unavailable and returns the expected error text."""

    def start():
        if request.param == "offline mode":
            monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        elif request.param == "answered 503":
            hub.error_status = 503
        else:
            hub.stop()
        return request.param

    return start


def test_outage_raises_unless_vectors_are_cached(hub, publish, vector, same_name_vector, start_outage):
    publish(vector)
    first_commit = hub.repos[REPO_ID].head
    load_steering(REPO_ID)
    publish(same_name_vector)
    load_steering(REPO_ID)
    HfApi().hf_hub_download("example/tiny", "model.safetensors")
    cause = start_outage()
    assert len(load_steering(REPO_ID).members) == 2 and len(load_steering(REPO_ID, revision=first_commit).members) == 1
    for repo in ("example/uncached", "example/tiny"):
        with pytest.raises(DownloadError, match=cause):
            load_steering(repo)
    with pytest.raises(DownloadError, match=cause):
        publish(vector)


def test_failed_update_preserves_cached_vectors(hub, publish, vector):
    publish(vector)
    load_steering(REPO_ID)
    hub.repos[REPO_ID].commit(hub.repos[REPO_ID].files | {"cut.safetensors": serialize_vector(vector)[:-100]})
    with pytest.raises(VectorFileError, match="truncated"):
        load_steering(REPO_ID)
    hub.stop()
    assert len(load_steering(REPO_ID).members) == 1


def test_cached_file_is_downloaded_again_only_if_corrupt(hub, publish, vector):
    publish(vector)
    load_steering(REPO_ID)
    load_steering(REPO_ID)
    assert hub.downloads.count(VECTOR_FILE_NAME) == 1
    next(Path(constants.HF_HUB_CACHE).rglob(VECTOR_FILE_NAME)).write_bytes(b"damaged")
    assert torch.equal(load_steering(REPO_ID).members[0].centres, vector.centres)


def test_load_steering_reports_hub_error_cause(hub, publish, vector, monkeypatch):
    publish(vector)
    with pytest.raises(DownloadError, match="no such repo"):
        load_steering("example/missing")
    with pytest.raises(DownloadError, match="no such revision"):
        load_steering(REPO_ID, revision="v9")
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(DownloadError, match="private and you have no token"):
        load_steering(REPO_ID)
    hub.error_status = 403
    with pytest.raises(DownloadError, match="forbidden"):
        load_steering(REPO_ID)


def test_model_weights_are_never_downloaded(hub, vector, monkeypatch):
    hub.add_repo("example/empty", {"junk.safetensors": b"junk", "nested/vector.safetensors": serialize_vector(vector)})
    for repo in ("example/tiny", "example/empty"):
        with pytest.raises(VectorFileError, match="contains no yesman vector"):
            load_steering(repo)
    hub.add_repo(REPO_ID, {"model.safetensors": WEIGHTS, VECTOR_FILE_NAME: serialize_vector(vector)})
    assert len(load_steering(REPO_ID).members) == 1 and hub.downloads == [VECTOR_FILE_NAME]
    monkeypatch.setattr("yesman.hub.download.MAX_FILE_BYTES", len(WEIGHTS) - 1)
    hub.requests.clear()
    load_steering(REPO_ID)
    assert not any("model.safetensors" in path for _, path in hub.requests)


def test_bundled_name_sends_no_request(hub):
    assert isinstance(load_steering("yesman-direction").members, list)
    assert hub.requests == []


def test_download_error_mentions_missing_relative_path(hub, tmp_path, monkeypatch):
    (tmp_path / "results").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DownloadError, match="results contains no fulll"):
        load_steering("results/fulll")
