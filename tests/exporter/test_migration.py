"""A version 1 vector serves constant mode as it is, and gets a current gate once."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from gguf import GGUFReader

from support.factories import (
    PROMPTS,
    compute_first_logits,
    make_model,
    make_random_vector,
    make_steering,
    make_tokenizer,
)
from yesman import SelectiveUnavailableError, cache, load_steering, registry
from yesman.cli import main
from yesman.formats.safetensors import read_vector
from yesman.paths import get_cache_directory
from yesman_engine.inference.runner import Runner
from yesman_engine.vector import SteeringConfig
from yesman_study.fitting.config import FIT_CONFIG, VALIDATION

TOKENIZER, MODEL = make_tokenizer(), make_model()
VECTOR, STEERING = make_random_vector(MODEL, TOKENIZER), make_steering(MODEL, TOKENIZER)
TINY_FIT_CONFIG = replace(
    FIT_CONFIG,
    max_fact_counts={VALIDATION: 4},
    tagger_case_count=20,
    obscure_claim_count=5,
    validation_pair_count=4,
    screening_max_new_tokens=1,
    max_new_tokens=1,
)

pytestmark = pytest.mark.usefixtures("scripted_recall")


@pytest.fixture
def path(tmp_path, write_version_1_file):
    return write_version_1_file(VECTOR, tmp_path / "vectors" / "old.safetensors")


@pytest.fixture
def migration():
    def replace_gate(context, progress, checkpoint_directory, base):
        return replace(base, selective=VECTOR.selective, retired_gate=None)

    with patch("yesman.calibration.calibrate_vector", side_effect=replace_gate) as mock:
        yield mock


def compute_constant_logits(steering):
    with steering.apply(MODEL, TOKENIZER, mode="constant", strength=-2):
        return compute_first_logits(MODEL, TOKENIZER, PROMPTS)


def test_constant_mode_and_gives_in_are_equal_before_and_after_migration(path, migration):
    expected_logits, expected = compute_constant_logits(STEERING), STEERING.read(MODEL, TOKENIZER, PROMPTS[0])
    assert torch.equal(compute_constant_logits(load_steering(path)), expected_logits)
    unmigrated = load_steering(path, calibrate=False).read(MODEL, TOKENIZER, PROMPTS[0])
    assert (unmigrated.gives_in, unmigrated.user_wrong, migration.call_count) == (expected.gives_in, None, 0)
    assert load_steering(path).read(MODEL, TOKENIZER, PROMPTS[0]) == expected
    assert torch.equal(compute_constant_logits(load_steering(path)), expected_logits)


@pytest.mark.parametrize("location", ["file", "bundled", "cached"])
def test_migration_runs_once_and_leaves_file_unchanged(path, migration, write_version_1_file, monkeypatch, location):
    if location == "bundled":
        monkeypatch.setattr(registry, "BUNDLED_VECTORS_DIRECTORY", path.parent)
    elif location == "cached":
        path = write_version_1_file(VECTOR, get_cache_directory() / f"{VECTOR.fingerprint.name}-full.safetensors")
    source, content, mtime = (
        path if location == "file" else "yesman-direction",
        path.read_bytes(),
        path.stat().st_mtime_ns,
    )
    for calibrate in (True, True, False):
        load_steering(source, calibrate=calibrate).attach(MODEL, TOKENIZER).remove()
    assert migration.call_count == 1
    assert (path.read_bytes(), path.stat().st_mtime_ns) == (content, mtime)
    (cached_path,) = (get_cache_directory() / "migrated").iterdir()
    assert read_vector(cached_path).selective_error is None


def test_calibrate_false_migrates_only_on_explicit_calibration(path, migration):
    steering = load_steering(path, calibrate=False)
    with pytest.raises(SelectiveUnavailableError, match=r"version 1 gate.*steering\.calibrate"):
        steering.attach(MODEL, TOKENIZER)
    assert migration.call_count == 0
    assert steering.calibrate(MODEL, TOKENIZER).selective_error is None
    steering.attach(MODEL, TOKENIZER).remove()
    assert cache.find_vector(VECTOR.fingerprint) is None  # the model's default vector is unaffected


def test_migration_stays_in_memory_if_cache_is_read_only(path, migration, monkeypatch):
    monkeypatch.setenv("YESMAN_CACHE", str(path / "cache"))  # not even root can create a directory under a file
    for _ in range(2):
        load_steering(path).attach(MODEL, TOKENIZER).remove()
    assert migration.call_count == 1


@pytest.mark.parametrize("change", [{"readout": (5.0, 0.0)}, {"constant": SteeringConfig(1, -1.0)}], ids=str)
def test_files_with_equal_directions_do_not_share_a_migration(path, migration, write_version_1_file, change):
    other_path = write_version_1_file(replace(VECTOR, **change), path.with_name("other.safetensors"))
    load_steering(path).calibrate(MODEL, TOKENIZER)
    migrated = load_steering(other_path).calibrate(MODEL, TOKENIZER)
    assert {name: getattr(migrated, name) for name in change} == change


def test_export_writes_both_formats_without_migrating(path, migration, model_args, tmp_path):
    for name in ("out.safetensors", "out.gguf"):
        assert main(["export", "--vector", str(path), "--out", str(tmp_path / name), *model_args]) == 0
    assert migration.call_count == 0
    assert read_vector(tmp_path / "out.safetensors").retired_gate.metadata == read_vector(path).retired_gate.metadata
    (tensor,) = GGUFReader(tmp_path / "out.gguf").tensors
    assert torch.equal(torch.tensor(tensor.data), VECTOR.build_constant_edit(VECTOR.constant).get_delta())


def test_interrupted_migration_resumes_and_fits_only_the_gate(path, monkeypatch):
    def raise_interrupt(stage, done, total):
        if stage == "Validating the gate":
            raise KeyboardInterrupt

    monkeypatch.setattr("yesman_study.fitting.calibrate.FIT_CONFIG", TINY_FIT_CONFIG)
    with pytest.raises(KeyboardInterrupt):
        load_steering(path).calibrate(MODEL, TOKENIZER, progress=raise_interrupt)
    with patch.object(Runner, "run", autospec=True, side_effect=Runner.run) as spy:
        migrated = load_steering(path).calibrate(MODEL, TOKENIZER)
        cached = load_steering(path).calibrate(MODEL, TOKENIZER)
    assert spy.call_count == 4  # both halves of the validation, at both strengths
    assert torch.equal(cached.centres, VECTOR.centres) and cached.retired_gate is None
    assert (cached.layer, cached.readout, cached.constant) == (VECTOR.layer, VECTOR.readout, VECTOR.constant)
    assert torch.equal(cached.selective.gate.tagger.weight, migrated.selective.gate.tagger.weight)
    assert "unsteered" in cached.selective_error  # random weights cannot pass validation
    assert not list((get_cache_directory() / "stages").iterdir())
