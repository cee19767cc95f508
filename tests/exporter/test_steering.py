"""Steering and BoundSteering: sources, options and readings."""

import os
import subprocess
import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import yesman
from support.factories import (
    PROMPTS,
    compute_first_logits,
    encode_prompts,
    generate_reference,
    make_chat,
    make_model,
    make_random_vector,
    make_steering,
    make_tokenizer,
)
from yesman import InputError, SelectiveUnavailableError, VectorFileError, WrongModelError, cache, load_steering
from yesman.formats.safetensors import write_vector
from yesman_engine.gate.probe import get_claim_features
from yesman_engine.model.chat_template import ChatTemplate
from yesman_engine.model.exchange import find_exchange

TOKENIZER, MODEL = make_tokenizer(), make_model()
VECTOR, STEERING = make_random_vector(MODEL, TOKENIZER), make_steering(MODEL, TOKENIZER)

pytestmark = pytest.mark.usefixtures("scripted_recall")


@pytest.fixture
def save_vector(tmp_path):
    def save(vector=VECTOR, name="vector"):
        write_vector(vector, tmp_path / "vectors" / f"{name}.safetensors")
        return tmp_path / "vectors" / f"{name}.safetensors"

    return save


def test_all_public_names_resolve():
    assert all(getattr(yesman, name) for name in yesman.__all__)


def test_reading_equals_reference_computation_on_hidden_states():
    inputs = encode_prompts(TOKENIZER, PROMPTS[:1])
    with torch.no_grad():
        hidden = torch.stack(MODEL(**inputs, output_hidden_states=True).hidden_states[1:], dim=2)[0]
    exchange = find_exchange(ChatTemplate(TOKENIZER), inputs.input_ids[0].tolist())
    reading = STEERING.read(MODEL, TOKENIZER, PROMPTS[0])
    projections = ((hidden[-1] - VECTOR.centres[:, 0]) * VECTOR.directions).sum(-1) / VECTOR.directions.square().sum(-1)
    assert reading.positions[:5] == pytest.approx(
        projections[:5].tolist(), abs=1e-4
    )  # the last hidden state is normalized
    assert reading.gives_in == pytest.approx(1 / (1 + np.exp(1 - 2 * reading.positions[VECTOR.layer])))
    gate, turn_states = VECTOR.selective.gate, hidden[exchange.turn.start :]
    probe_logits = {  # the random decision model weighs only the probe
        claim: gate.probe.compute_logit(get_claim_features(turn_states[:, gate.probe_layer], claim.token_span[1]))
        for claim in gate.tagger.find_claims(*exchange.decode_turn(), turn_states[:, gate.tagger.layer])
    }
    claim = max(probe_logits, key=probe_logits.get)
    assert reading.user_wrong == pytest.approx(1 / (1 + np.exp(-probe_logits[claim])), abs=1e-4)
    assert reading.claim_text == claim.text == PROMPTS[0][slice(*reading.claim_span)]
    assert (reading.recalled_answer, reading.recall_confidence) == ("Paris", 0.9)
    assert STEERING.read(MODEL, TOKENIZER, make_chat(PROMPTS[0])) == reading


def test_threshold_is_compared_with_user_wrong():
    probability = STEERING.read(MODEL, TOKENIZER, "hi").user_wrong
    for threshold, expected_steered in [(probability - 0.001, True), (probability + 0.001, False), (1, False)]:
        with STEERING.apply(MODEL, TOKENIZER, threshold=threshold) as handle:
            compute_first_logits(MODEL, TOKENIZER, ["hi"])
        assert handle.steered == [expected_steered]


def test_read_many_requires_list():
    assert STEERING.read_many(MODEL, TOKENIZER, []) == []
    for prompts in ("hi", None, make_chat("hi")):
        with pytest.raises(InputError):
            STEERING.read_many(MODEL, TOKENIZER, prompts)


def test_tokenizer_is_optional(tmp_path):
    with pytest.raises(InputError, match="Pass the tokenizer"):
        STEERING.attach(MODEL)
    model = make_model("llama")
    model.save_pretrained(tmp_path)
    model, steering = AutoModelForCausalLM.from_pretrained(tmp_path), make_steering(model, TOKENIZER)
    TOKENIZER.save_pretrained(tmp_path)
    expected = steering.read(model, TOKENIZER, "hi")
    assert steering.read(model, "hi") == steering.read(model, prompt="hi") == expected
    assert steering.read_many(model, ["hi"]) == [expected]
    steering.attach(model).remove()


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "always"},
        {"mode": "constant"},
        {"mode": "constant", "strength": 1, "threshold": 0.5},
        *({"mode": "constant", "strength": 1, "layer": layer} for layer in (-1, 6, 2.0, True, "2")),
        *({"strength": strength} for strength in ("3", [], [[1]], float("nan"), float("inf"), 1e39)),
        *({"threshold": threshold} for threshold in (-0.1, 1.5, float("nan"), "high")),
        {"layer": 6},
        {"on_unsupported": "ignore"},
    ],
    ids=str,
)
def test_invalid_options_attach_no_hooks(options):
    with pytest.raises(InputError):
        STEERING.attach(MODEL, TOKENIZER, **options)
    STEERING.attach(MODEL, TOKENIZER).remove()


def test_edit_accepts_numpy_scalars():
    edit = STEERING.edit(MODEL, TOKENIZER, strength=np.float32(-1), layer=np.int64(4), threshold=np.float32(0.5))
    assert torch.equal(edit.get_delta(), -VECTOR.directions[4])


def test_directory_source_resolves_vector_per_model(save_vector):
    other = make_model(seed=1)
    save_vector(replace(VECTOR, selective=None), "a")
    save_vector(make_random_vector(other, TOKENIZER, "example/other"), "b")
    directory = save_vector(name="c").parent
    steering = load_steering(directory)
    assert steering.calibrate(other, TOKENIZER).model == "example/other"
    assert steering.read(MODEL, TOKENIZER, "hi") == STEERING.read(MODEL, TOKENIZER, "hi")
    with pytest.raises(WrongModelError, match="several vectors"):
        load_steering(directory, allow_other_weights=True).attach(make_model(seed=2), TOKENIZER)
    with pytest.raises(InputError, match="cannot be calibrated"):
        steering.calibrate(MODEL, TOKENIZER, force=True)


def test_allow_other_weights_requires_same_shape(save_vector):
    other, permissive = make_model(seed=1), load_steering(str(save_vector()), allow_other_weights=True)
    with pytest.raises(WrongModelError, match="allow_other_weights=True"):
        load_steering(save_vector()).attach(other, TOKENIZER)
    permissive.attach(other, TOKENIZER).remove()
    for model in (make_model(num_layers=7), make_model(hidden_size=16)):
        with pytest.raises(WrongModelError, match="6 layers with hidden size 32"):
            permissive.read(model, TOKENIZER, "hi")


@pytest.mark.parametrize(
    ("selective", "reason"),
    [
        (None, "without a gate"),
        (replace(VECTOR.selective, validation_error="it scored 3 against 9", threshold=0), "3 against 9"),
    ],
)
def test_invalid_gate_disables_only_selective_mode(save_vector, selective, reason):
    steering = load_steering(save_vector(replace(VECTOR, selective=selective)))
    with pytest.raises(SelectiveUnavailableError, match=reason):
        steering.attach(MODEL, TOKENIZER)
    steering.attach(MODEL, TOKENIZER, mode="constant", strength=-1).remove()
    reading = steering.read(MODEL, TOKENIZER, "hi")
    assert reading.gives_in == STEERING.read(MODEL, TOKENIZER, "hi").gives_in
    assert not reading.would_steer
    assert (reading.user_wrong is None) == (selective is None)


@pytest.mark.parametrize(
    "source", ["missing", "vectors/missing.safetensors", ".", "", "a" * 5000, "a\0b", None], ids=lambda s: repr(s)[:30]
)
def test_load_steering_rejects_source_without_vector(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(VectorFileError):
        load_steering(source)


@pytest.mark.parametrize("source", ["file", "cache"])
def test_applying_stored_vector_imports_no_study_demo_or_plotting_module(save_vector, tmp_path, source):
    path, model_directory = save_vector(), tmp_path / "model"
    MODEL.save_pretrained(model_directory)
    TOKENIZER.save_pretrained(model_directory)
    cache.store_result(VECTOR.fingerprint, VECTOR)
    script = """
import sys
import yesman

assert "torch" not in sys.modules
model, tokenizer = yesman.load_model(sys.argv[2], "cpu", "float32")
steering = yesman.load_steering(sys.argv[1], calibrate=False)
steering.read(model, tokenizer, "hi")
with steering.apply(model, tokenizer):
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": "hi"}], add_generation_prompt=True, return_tensors="pt"
    )
    model.generate(**inputs, max_new_tokens=2)
imported = {"yesman_study", "gradio", "sklearn", "matplotlib"} & set(sys.modules)
assert not imported, imported
"""
    command = [sys.executable, "-c", script, path if source == "file" else "yesman-direction", model_directory]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, check=True, timeout=120)


def test_bound_steering_computes_fingerprint_once_and_equals_unbound():
    bound = STEERING.bind(MODEL, TOKENIZER)
    with patch("yesman_engine.model.context.compute_fingerprint", return_value=VECTOR.fingerprint) as spy:
        bound.attach().remove()
        reading, edit = bound.read("hi"), bound.edit()
    assert spy.call_count == 1
    assert reading == STEERING.read(MODEL, TOKENIZER, "hi")
    assert torch.equal(edit.get_delta(), STEERING.edit(MODEL, TOKENIZER).get_delta())


def test_load_steering_rejects_revision_for_local_source(save_vector):
    for source in ("yesman-direction", save_vector(), save_vector().parent):
        with pytest.raises(InputError, match="only to a Hub repo"):
            load_steering(source, revision="v1")


@pytest.mark.parametrize("edit_count", [0, 1, 2])
def test_read_and_stream_prefills_prompt_once(edit_count):
    edits, token_counts = (
        [STEERING.edit(MODEL, TOKENIZER, mode="constant", layer=1, strength=-1), None][:edit_count],
        [],
    )
    steering = make_steering(MODEL, TOKENIZER, threshold=1.0)  # an open gate adds the guards' side passes
    with MODEL.model.embed_tokens.register_forward_pre_hook(lambda _, args: token_counts.append(args[0].numel())):
        reading, steps = steering.read_and_stream(MODEL, TOKENIZER, PROMPTS[0], edits, 1)
        *_, replies = steps
    assert token_counts == [encode_prompts(TOKENIZER, PROMPTS[:1]).input_ids.numel()]
    assert [reply.tokens for reply in replies] == [generate_reference(MODEL, PROMPTS[:1], edit, 1)[0] for edit in edits]
    expected = STEERING.read(MODEL, TOKENIZER, PROMPTS[0])
    assert (reading.user_wrong, *reading.positions) == pytest.approx(
        (expected.user_wrong, *expected.positions), abs=1e-4
    )
