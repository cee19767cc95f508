"""publish_vector: commits, visibility, dry runs and errors."""

from dataclasses import replace

import pytest
import torch

from support.hub_repo import REPO_ID, VECTOR_FILE_NAME, WEIGHTS, read_card
from support.hub_server import READ_TOKEN, WRITE_TOKEN, compute_sha256
from yesman import load_steering
from yesman.cli import main
from yesman.errors import DownloadError, InputError
from yesman.formats.safetensors import serialize_vector


def test_publish_creates_one_private_commit_through_lfs(hub, publish, results_directory, vector):
    lines = []

    def log(line):
        assert REPO_ID not in hub.repos
        lines.append(line)

    assert publish(results_directory, log=log) == f"{hub.url}/{REPO_ID}"
    repo = hub.repos[REPO_ID]
    uploaded = {VECTOR_FILE_NAME, "charts/example--tiny/headline.png", "README.md", "config.json"}
    assert repo.private and len(repo.commits) == 2 and set(repo.files) == {".gitattributes", *uploaded}
    assert {line.split()[1] for line in lines[1:]} == uploaded
    assert compute_sha256((results_directory / "vector.safetensors").read_bytes()) in hub.lfs
    for content in (*repo.files.values(), "".join(lines).encode()):
        assert b"CONFIDENTIAL" not in content and WRITE_TOKEN.encode() not in content
    (loaded,) = load_steering(REPO_ID).members
    assert torch.equal(loaded.centres, vector.centres)


@pytest.mark.parametrize("public", [True, False])
def test_public_flag_applies_only_to_new_repo(hub, publish, vector, public):
    publish(vector, public=public)
    lines = []
    publish(vector, public=not public, log=lines.append)
    assert hub.repos[REPO_ID].private is not public
    assert f"stays {'public' if public else 'private'}" in lines[0]


def test_vectors_with_same_model_name_coexist(
    hub, publish, results_directory, vector, same_name_vector, models, tokenizer
):
    publish(results_directory)
    first_commit = hub.repos[REPO_ID].head
    publish(same_name_vector)
    publish(same_name_vector)
    steering = load_steering(REPO_ID)
    assert len(steering.members) == 2
    assert [steering.calibrate(model, tokenizer).readout for model in models] == [
        vector.readout,
        same_name_vector.readout,
    ]
    assert all(name in read_card(hub) for name in hub.repos[REPO_ID].files if name.endswith((".safetensors", ".png")))
    assert len(load_steering(REPO_ID, revision=first_commit).members) == 1


def test_refit_replaces_vector_and_removes_stale_charts(hub, publish, results_directory, vector):
    publish(results_directory)
    publish(vector)
    assert "headline.png" in read_card(hub)
    publish(replace(vector, centres=2 * vector.centres))
    assert set(hub.repos[REPO_ID].files) == {".gitattributes", VECTOR_FILE_NAME, "README.md", "config.json"}
    assert "headline.png" not in read_card(hub)
    assert torch.equal(load_steering(REPO_ID).members[0].centres, 2 * vector.centres)


def test_publish_rejects_concurrent_commit(hub, publish, vector, same_name_vector):
    publish(vector)
    repo = hub.repos[REPO_ID]
    with pytest.raises(DownloadError, match="changed in the meantime"):
        publish(same_name_vector, log=lambda line: repo.commit(repo.files | {"README.md": b"newer"}))
    assert read_card(hub) == "newer"


@pytest.mark.parametrize("files", [{"README.md": b"mine"}, {"config.json": b"{}"}, {"config.json": b"not JSON"}])
def test_publish_rejects_unrelated_repo(hub, publish, vector, files):
    hub.add_repo(REPO_ID, files)
    with pytest.raises(InputError, match=f"would replace its {min(files)}"):
        publish(vector)
    assert len(hub.repos[REPO_ID].commits) == 1


def test_publish_preserves_unrelated_file_with_same_name(hub, publish, vector):
    hub.add_repo(REPO_ID, {VECTOR_FILE_NAME: WEIGHTS})
    publish(vector)
    assert hub.repos[REPO_ID].files[VECTOR_FILE_NAME] == WEIGHTS and len(load_steering(REPO_ID).members) == 1


def test_only_bundled_vector_gets_bundled_charts(
    hub, publish, results_directory, vector, same_name_vector, monkeypatch
):
    monkeypatch.setattr("yesman.hub.publish.BUNDLED_VECTORS_DIRECTORY", results_directory)
    monkeypatch.setattr("yesman.hub.publish.find_bundled_results", lambda: [results_directory])
    publish(vector)
    publish(same_name_vector)
    assert [name for name in hub.repos[REPO_ID].files if name.endswith(".png")] == ["charts/example--tiny/headline.png"]


def test_dry_run_writes_files_of_commit(hub, publish, results_directory, same_name_vector, tmp_path):
    publish(same_name_vector)
    hub.requests.clear()
    directory = tmp_path / "preview"
    assert (
        publish(results_directory, dry_run=directory) == publish(results_directory, dry_run=directory) == str(directory)
    )
    assert {method for method, _ in hub.requests} <= {"GET", "HEAD"}
    publish(results_directory)
    written = {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }
    assert len(written) == 4 and written.items() <= hub.repos[REPO_ID].files.items()


def test_dry_run_works_offline_and_overwrites_nothing(hub, publish, results_directory, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    hub.stop()
    directory = tmp_path / "preview"
    directory.mkdir()
    (directory / "README.md").write_text("mine")
    with pytest.raises(InputError, match=r"README\.md exists"):
        publish(results_directory, dry_run=directory)
    assert [path.read_text() for path in directory.iterdir()] == ["mine"]
    assert main(["publish", str(results_directory), REPO_ID, "--dry-run", str(directory / "new")]) == 0
    assert "could not be read" in (directory / "new/README.md").read_text()


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(("token", "cause"), [("", "no token"), (READ_TOKEN, "permission"), ("stale", "invalid")])
def test_publish_reports_token_error(hub, results_directory, monkeypatch, capsys, token, cause, exists):
    if exists:
        hub.add_repo(REPO_ID, {})
    monkeypatch.setenv("HF_TOKEN", token)
    assert main(["publish", str(results_directory), REPO_ID]) == 1
    message = capsys.readouterr().err
    assert cause in message and not (token and token in message)


def test_publish_rejects_invalid_path_or_repo_id(publish, results_directory, tmp_path):
    with pytest.raises(InputError, match="neither a vector file nor a results directory"):
        publish(tmp_path)
    for repo in ("vectors", "a/b/c", "a/b c", "a/b.safetensors"):
        with pytest.raises(InputError, match="USER/NAME"):
            publish(results_directory, repo)


@pytest.mark.parametrize("path", ["/home/secret/run1", "secret/run1", "./secret/run1/", "C:\\secret\\run1"])
def test_publish_strips_a_stored_local_path(hub, publish, vector, path):
    stored = replace(vector, model=path)
    hub.add_repo(REPO_ID, {"secret--run1.safetensors": serialize_vector(stored), "charts/secret--run1/dose.png": b"x"})
    publish(stored)
    files = hub.repos[REPO_ID].files
    assert "run1.safetensors" in files
    assert not any("secret" in name or b"secret" in content for name, content in files.items())
