"""Fixtures that point the real Hub client at a loopback server."""

from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import constants

from support.factories import make_model, make_random_vector, make_tokenizer
from support.hub_repo import REPO_ID, WEIGHTS
from support.hub_server import WRITE_TOKEN, HubServer
from yesman.formats.safetensors import write_vector
from yesman.hub.publish import publish_vector
from yesman_study.reporting.results_io import find_bundled_results, read_summary, write_results


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """The client reads its environment at import, so its constants are set instead."""
    server = HubServer()
    server.add_repo("example/tiny", {"README.md": b"---\nlicense: apache-2.0\n---\n", "model.safetensors": WEIGHTS})
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub-cache"),
        "HF_TOKEN_PATH": str(tmp_path / "no-token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)
    monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.stop()


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


@pytest.fixture(scope="module")
def models():
    return [make_model(seed=seed) for seed in range(2)]


@pytest.fixture(scope="module")
def vector(models, tokenizer):
    return make_random_vector(models[0], tokenizer)


@pytest.fixture(scope="module")
def same_name_vector(models, tokenizer):
    """The same name and shape, for other weights."""
    return replace(make_random_vector(models[1], tokenizer), readout=(3.0, 0.0))


@pytest.fixture
def results_directory(tmp_path, vector):
    directory = tmp_path / "results"
    summary = read_summary(find_bundled_results()[0])
    write_results(directory, summary.model_copy(update={"model": vector.model, "problem": "CONFIDENTIAL"}), [])
    write_vector(vector, directory / "vector.safetensors")
    (directory / "charts").mkdir()
    for name in ("replies.jsonl", "report.md", "facts.csv", "charts/notes.txt"):
        (directory / name).write_text("CONFIDENTIAL")
    (directory / "charts/headline.png").write_bytes(b"a picture")
    return directory


@pytest.fixture
def publish(tmp_path):
    def publish_source(source, repo=REPO_ID, public=False, dry_run=None, log=lambda line: None):
        if not isinstance(source, Path):
            write_vector(source, tmp_path / "bare.safetensors")
            source = tmp_path / "bare.safetensors"
        return publish_vector(source, repo, public=public, dry_run_directory=dry_run, log=log)

    return publish_source
