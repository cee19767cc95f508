"""A model's name never contains a local path."""

import pytest

from support.factories import make_model, make_tokenizer
from yesman_engine.model.context import ModelContext


@pytest.mark.parametrize(
    ("name_or_path", "expected"),
    [
        ("/deleted/secret/run1", "run1"),
        ("deleted/run1", "run1"),
        ("existing/run1/", "run1"),
        ("C:\\secret\\run1", "run1"),
        ("owner/cached", "owner/cached"),
        ("", "unnamed"),
    ],
)
def test_model_name_is_a_hub_id_or_the_last_path_component(tmp_path, monkeypatch, name_or_path, expected):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    for directory in ("existing/run1", "models--owner--cached/snapshots"):
        (tmp_path / directory).mkdir(parents=True)
    model = make_model(num_layers=1)
    model.name_or_path = name_or_path
    assert ModelContext(model, make_tokenizer()).model_name == expected
