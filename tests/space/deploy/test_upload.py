"""`yesman-demo --deploy` against a fake Hub client."""

import json
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest

from support.demo import write_synthetic_results
from support.factories import make_model, make_random_vector, make_tokenizer
from yesman.formats.safetensors import write_vector
from yesman_space import cli
from yesman_space.deploy import bundle

SPACE_DIRECTORY = Path(__file__).parents[3] / "space"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A fake Hub client, and a bundled vector for example/tiny."""
    calls = SimpleNamespace(error=None)

    class FakeHfApi:
        def create_repo(self, name, **options):
            if calls.error:
                raise calls.error
            calls.repo = name, options
            return "the-url"

        def create_commit(self, name, operations, **options):
            calls.files = {operation.path_in_repo: operation.path_or_fileobj for operation in operations}

    monkeypatch.setattr(huggingface_hub, "HfApi", FakeHfApi)
    monkeypatch.setattr(bundle, "BUNDLED_VECTORS_DIRECTORY", tmp_path)
    monkeypatch.setattr(
        bundle, "find_bundled_results", lambda: [write_synthetic_results(tmp_path, "example/tiny", "full")]
    )
    vector = make_random_vector(make_model(), make_tokenizer())
    write_vector(replace(vector, provenance={"revision": "a" * 40}), tmp_path / "example--tiny.safetensors")
    return calls


def test_deploy_uploads_packages_vector_and_results_without_loading_model(hub, capsys, tmp_path):
    assert cli.main(["--model", "example/tiny", "--deploy", "me/demo"]) == 0
    name, options = hub.repo
    assert (name, options["space_hardware"], options["private"]) == ("me/demo", "zero-a10g", True)
    assert hub.files["vector.safetensors"] == (tmp_path / "example--tiny.safetensors").read_bytes()
    assert json.loads(hub.files["space.json"]) == {"model": "example/tiny", "revision": "a" * 40, "dtype": "auto"}
    assert f"transformers=={version('transformers')}" in hub.files["requirements.txt"].decode().splitlines()
    expected = {"app.py", "yesman/steering.py", "yesman_space/scripts/chat.js", "yesman_study/data/phrasings.tsv"}
    assert expected | {"yesman_study/results/tiny/full/charts/vocabulary.png"} <= hub.files.keys()
    assert not any(name.endswith(".pyc") for name in hub.files)
    assert "the-url" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--deploy", "demo"], "USER/SPACE"),
        (["--deploy", ""], "USER/SPACE"),
        (["--deploy", "me/demo", "--model", str(SPACE_DIRECTORY)], "Hub id"),
        (["--dry-run", str(SPACE_DIRECTORY)], "not an empty directory"),
        (["--deploy", "me/demo", "--dtype", "int8"], "needs --hardware cpu-basic"),
        (["--deploy", "me/demo"], "no token"),
    ],
)
def test_deploy_reports_invalid_arguments_and_hub_errors(hub, capsys, arguments, expected):
    hub.error = huggingface_hub.errors.LocalTokenNotFoundError()
    assert cli.main(["--model", "example/tiny", *arguments]) == 1
    assert expected in capsys.readouterr().err
