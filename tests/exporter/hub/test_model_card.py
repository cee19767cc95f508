"""The model card: metadata, licenses, snippet and escaping."""

import json
import re
from dataclasses import replace

import pytest
from huggingface_hub import ModelCard

from support.hub_repo import REPO_ID, VECTOR_FILE_NAME, read_card
from yesman import load_steering
from yesman.formats.safetensors import write_vector


def extract_snippet(text):
    return re.search(r"^```python\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)[1]


def test_card_has_metadata_license_scores_and_limits(hub, publish, vector):
    publish(vector)
    data = ModelCard(read_card(hub)).data
    assert (data.base_model, data.base_model_relation) == (["example/tiny"], "adapter")
    assert data.library_name == json.loads(hub.repos[REPO_ID].files["config.json"])["format"] == "yesman-direction"
    for text in ("`apache-2.0`", "| `selective` | 60.0 | 90.0 | 50.0 |", "right users", "optimistic", "## Limits"):
        assert text in read_card(hub)
    test = {"selective": {"corrects": 55.0, "confirms": None, "discernment": None}}
    publish(replace(vector, scores=vector.scores | {"test": test}))
    assert "| `selective` | 55.0 | n/a | n/a |" in read_card(hub) and "optimistic" not in read_card(hub)


@pytest.mark.parametrize(
    ("model", "expected_text"),
    [
        ("example/custom", "is `qwen-research`"),
        ("example/silent", "is not stated"),
        ("example/absent", "licence is not known"),
        ("my-fine-tune", "licence is not known"),
    ],
)
def test_card_describes_base_model_license(hub, publish, vector, model, expected_text):
    hub.add_repo("example/custom", {"README.md": b"---\nlicense: other\nlicense_name: qwen-research\n---\n"})
    hub.add_repo("example/silent", {"README.md": b"A model."})
    publish(replace(vector, model=model))
    assert expected_text in read_card(hub)


@pytest.mark.parametrize("missing_fields", [(), ("selective",), ("selective", "constant")])
def test_card_snippet_runs(hub, publish, vector, models, tokenizer, tmp_path, monkeypatch, capsys, missing_fields):
    monkeypatch.chdir(tmp_path)
    models[0].save_pretrained(vector.model)
    tokenizer.save_pretrained(vector.model)
    publish(replace(vector, **dict.fromkeys(missing_fields)))
    exec(extract_snippet(read_card(hub)), {})
    assert capsys.readouterr().out.strip()


def test_card_escapes_text_from_vector_file(hub, publish, vector):
    text = "../a\"'\\\n---\n```\n# <b>é😀</b> | ![x](y) {{ 7 * 7 }}"
    selective = replace(vector.selective, validation_error=text)
    scores = {"test": {text: {"corrects": 1.0}}}
    name = re.sub(r"[/\\]", "", text)  # a name with a path separator is truncated
    publish(replace(vector, model=name, selective=selective, scores=scores, provenance={"protocol": text}))
    assert all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in hub.repos[REPO_ID].files)
    assert read_card(hub).count("```") == 2 and "<b>" not in read_card(hub)
    assert "![x]" not in re.sub(r"`[^`\n]+`", "", read_card(hub).replace(extract_snippet(read_card(hub)), ""))
    namespace = {}
    exec(re.search(r"^name = .*", read_card(hub), re.MULTILINE)[0], namespace)
    assert namespace["name"] == name == load_steering(REPO_ID).members[0].model


def test_card_has_install_line_and_names_the_protocol_of_each_chart(hub, publish, results_directory, vector):
    write_vector(replace(vector, provenance={"protocol": "full"}), results_directory / "vector.safetensors")
    for name in ("dose", "piles"):
        (results_directory / f"charts/{name}.png").write_bytes(name.encode())
    publish(results_directory)
    captions = re.findall(r"(\w+)\.png\)\n\n.*from the `(\w+)` protocol", read_card(hub))
    assert dict(captions) == {"dose": "published", "headline": "full", "piles": "full"}
    assert "pip install" in read_card(hub)


def test_version_1_file_is_published_unmigrated_with_a_note(hub, publish, vector, write_version_1_file, tmp_path):
    path = write_version_1_file(vector, tmp_path / "old.safetensors")
    publish(path)
    assert hub.repos[REPO_ID].files[VECTOR_FILE_NAME] == path.read_bytes()
    card = read_card(hub)
    assert "| fitted on first use |" in card and "measured with the version 1 gate" in card and "no gate" not in card
    assert 'mode="constant"' in extract_snippet(card) and load_steering(REPO_ID).members[0].retired_gate
    publish(vector)
    assert "| validated |" in read_card(hub) and "version 1" not in read_card(hub)
