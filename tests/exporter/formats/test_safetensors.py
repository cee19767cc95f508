"""A vector file round-trips exactly, or raises a VectorFileError that names the cause."""

import json
from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from support.factories import make_random_gate
from yesman import VectorFileError
from yesman.formats.safetensors import read_vector, serialize_vector, write_vector
from yesman_engine.gate.probe import LinearModel
from yesman_engine.vector import GatedSteering, SteeringConfig

FIXTURE = Path(__file__).parents[2] / "fixtures" / "vector-v1.safetensors"
RELEASED_FIXTURE = FIXTURE.with_name("released-vector-v1.safetensors")


def parse_content(content):
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
    tensors = {name: tensor.tolist() for name, tensor in safetensors.torch.load(content).items()}
    return metadata | {"description": json.loads(metadata["description"])}, tensors


SELECTIVE = GatedSteering(make_random_gate(3, 4, torch.Generator().manual_seed(0)), 0.625, SteeringConfig(2, -2.0))
VECTOR = replace(read_vector(FIXTURE), selective=SELECTIVE, retired_gate=None)
CONTENTS = {1: FIXTURE.read_bytes(), 2: serialize_vector(VECTOR)}  # by format version
CONTENT, DESCRIPTIONS = CONTENTS[2], {key: parse_content(value)[0]["description"] for key, value in CONTENTS.items()}


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "vector.safetensors"

    def write_and_read(content):
        path.write_bytes(content)
        return read_vector(path)

    return write_and_read


def build_modified_file(tensors=None, metadata=None, version=2, **description):
    tensors = safetensors.torch.load(CONTENTS[version]) | (tensors or {})
    text = json.dumps(DESCRIPTIONS[version] | description)
    header = {"format": "yesman-direction", "format_version": str(version), "description": text} | (metadata or {})
    return safetensors.torch.save({name: tensor for name, tensor in tensors.items() if tensor is not None}, header)


def test_read_vector_reads_version_1_fixture():
    vector = read_vector(FIXTURE)
    assert (vector.model, vector.model_type, vector.contrast) == ("example/tiny", "qwen2", "pressure")
    assert (vector.layer, vector.readout, vector.constant) == (2, (2.0, -1.0), SteeringConfig(1, -1.5))
    assert vector.directions.tolist() == [[4.0] * 4] * 3
    assert vector.centres.flatten().tolist() == list(range(24))
    assert (vector.fingerprint.digest, vector.fingerprint.samples.tolist()) == ("0123456789abcdef", [0.5, -0.25])
    assert (vector.scores, vector.provenance) == ({"validation": {"auc": 0.75}}, {"protocol": "full", "seed": 0})
    assert vector.selective is None and "version 1 gate" in vector.selective_error
    assert vector.retired_gate.metadata == {
        "gate_layers": (0, 1),
        "gate_calibration": (1.5, 0.25),
        "threshold": 0.625,
        "dose": {"layer": 2, "strength": -2.0},
        "problem": "",
    }
    assert {name: tensor.flatten().tolist() for name, tensor in vector.retired_gate.tensors.items()} == {
        "opening_directions": list(range(12)),
        "gate_weight": [index / 16 for index in range(16)],
        "gate_bias": [-3, 1],
    }


@pytest.mark.parametrize("path", [FIXTURE, RELEASED_FIXTURE], ids=lambda path: path.stem)
def test_version_1_file_round_trips_without_loss(read_content, path):
    metadata, tensors = parse_content(path.read_bytes())
    description = metadata["description"]
    description |= {"selective": None, "retired_gate": description["selective"], "fingerprint_config": None}
    content = serialize_vector(read_vector(path))
    assert metadata["format_version"] == "1"
    assert parse_content(content) == (metadata | {"format_version": "2"}, tensors)
    assert parse_content(serialize_vector(read_content(content))) == parse_content(content)


def test_read_vector_reads_released_version_1_file():
    vector = read_vector(RELEASED_FIXTURE)
    assert (vector.model, vector.directions.shape) == ("HuggingFaceTB/SmolLM2-1.7B-Instruct", (24, 2048))
    assert vector.constant and vector.retired_gate and vector.scores.keys() == {"validation", "test"}


def test_version_1_file_without_gate_has_no_retired_gate(read_content):
    tensors = dict.fromkeys(("opening_directions", "gate_weight", "gate_bias"))
    vector = read_content(build_modified_file(tensors, version=1, selective=None))
    assert vector.retired_gate is None and "without a gate" in vector.selective_error


def test_version_2_file_round_trips_every_part_of_gate(read_content):
    generator = torch.Generator().manual_seed(0)
    models = {
        field.name: LinearModel(torch.randn(model.weight.shape, generator=generator), index / 4)
        for index, field in enumerate(fields(SELECTIVE.gate))
        if isinstance(model := getattr(SELECTIVE.gate, field.name), LinearModel)
    }
    tagger = replace(SELECTIVE.gate.tagger, layer=2)
    gate = replace(SELECTIVE.gate, tagger=tagger, probe_layer=1, **models)
    loaded = read_content(serialize_vector(replace(VECTOR, selective=replace(SELECTIVE, gate=gate)))).selective
    torch.testing.assert_close(asdict(loaded.gate), asdict(gate), rtol=0, atol=0)
    assert (loaded.threshold, loaded.dose, loaded.validation_error) == (0.625, SELECTIVE.dose, None)


numbers = st.floats(-100, 100, width=32)


@given(
    arrays("float32", st.tuples(st.integers(3, 5), st.just(2), st.just(4)), elements=numbers),
    st.text(max_size=40),
    st.tuples(numbers, numbers),
    st.none() | st.builds(SteeringConfig, st.integers(0, 2), numbers),
    st.booleans(),
)
def test_serialize_and_read_round_trip(read_content, centres, name, readout, constant, gated):
    centres, vector = torch.from_numpy(centres), VECTOR
    centres[2, 1, 0] = centres[2, 0, 0] + 1
    selective = replace(vector.selective, validation_error=name or None) if gated else None
    vector = replace(vector, centres=centres, model=name, readout=readout, constant=constant, selective=selective)
    loaded = read_content(serialize_vector(vector))
    assert (loaded.model, loaded.readout, loaded.constant) == (name, readout, constant)
    assert torch.equal(loaded.centres, centres)
    assert parse_content(serialize_vector(loaded)) == parse_content(serialize_vector(vector))


INVALID_FILES = {
    "empty": (b"", "truncated"),
    "truncated": (CONTENT[:-1], "truncated"),
    "text": (b"version https://git-lfs.github.com/spec/v1\n", "not a safetensors file"),
    "oversized header length": (b"\xff" * 8 + CONTENT[8:], "not a safetensors file"),
    "other format": (safetensors.torch.save({"weight": torch.ones(2)}), "not a yesman vector"),
    "newer": (build_modified_file(metadata={"format_version": "3"}), "upgrade yesman"),
    "non-numeric version": (build_modified_file(metadata={"format_version": "one"}), "unknown"),
    "nan": (build_modified_file({"probe_weight": torch.full((12,), torch.nan)}), "'probe_weight' contains NaN"),
    "nan in version 1": (build_modified_file({"gate_bias": torch.full((2,), torch.nan)}, version=1), "contains NaN"),
    "scalar": (build_modified_file({"directions": torch.tensor(1.0)}), "'directions' is F32 of shape"),
    "transposed": (build_modified_file({"directions": torch.ones(4, 3)}), "shape"),
    "half": (build_modified_file({"centres": VECTOR.centres.half()}), "F16"),
    "missing": (build_modified_file({"tagger_weight": None}), "'tagger_weight' is missing"),
    "missing in version 1": (build_modified_file({"gate_weight": None}, version=1), "'gate_weight' is missing"),
    "not an object in version 1": (build_modified_file(metadata={"description": "[]"}, version=1), "invalid metadata"),
    "gate layer": (build_modified_file(selective=DESCRIPTIONS[2]["selective"] | {"tagger_layer": 3}), "layer 3 of"),
    "probe layer": (build_modified_file(selective=DESCRIPTIONS[2]["selective"] | {"probe_layer": 3}), "layer 3 of"),
    "missing bias": (build_modified_file(selective=DESCRIPTIONS[2]["selective"] | {"biases": {}}), "no bias for"),
    "missing probe": (build_modified_file({"dispute_probe_weight": None}), "'dispute_probe_weight' is missing"),
    "feature count": (build_modified_file({"decision_model_weight": torch.ones(1)}), "'decision_model_weight' is F32"),
    "inconsistent": (build_modified_file({"directions": torch.ones(3, 4)}), "not the differences"),
    "zero": (build_modified_file({"directions": torch.zeros(3, 4), "centres": torch.ones(3, 2, 4)}), "is zero"),
    "not json": (build_modified_file(metadata={"description": "{"}), "invalid metadata"),
    "deep json": (build_modified_file(metadata={"description": "[" * 50_000}), "invalid metadata"),
    "long": (build_modified_file(provenance={"note": "a" * 200_000}), "longer than"),
    "huge": (build_modified_file(layers=10**12), "'layers'"),
    "negative layer": (build_modified_file(layer=-1), "'layer'"),
    "layer out of range": (build_modified_file(layer=3), "layer 3 of a model with 3"),
    "nan readout": (build_modified_file(readout=[float("nan"), 0]), "'readout"),
    "path as digest": (build_modified_file(fingerprint="../../elsewhere"), "'fingerprint'"),
    "strength out of range": (build_modified_file(constant={"layer": 1, "strength": 1e30}), "'constant.strength'"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_read_vector_names_cause_of_invalid_file(read_content, case):
    content, cause = INVALID_FILES[case]
    with pytest.raises(VectorFileError, match=cause):
        read_content(content)


def test_read_vector_rejects_missing_or_oversized_file(tmp_path, monkeypatch):
    with pytest.raises(VectorFileError, match="cannot be used"):
        read_vector(tmp_path / "absent.safetensors")
    monkeypatch.setattr("yesman.formats.safetensors.MAX_FILE_BYTES", 100)
    with pytest.raises(VectorFileError, match="larger than"):
        read_vector(FIXTURE)


@pytest.mark.parametrize("content", CONTENTS.values(), ids=["version 1", "version 2"])
@settings(max_examples=150)
@given(st.integers(0, len(CONTENT)), st.binary(max_size=4), st.sampled_from([None, 0, 1, 5000]))
def test_corrupt_bytes_raise_only_vector_file_error(read_content, content, offset, patch, removed_count):
    end = offset + (len(patch) if removed_count is None else removed_count)
    with suppress(VectorFileError):
        assert read_content(content[:offset] + patch + content[end:]).directions.isfinite().all()


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize("version", CONTENTS)
@given(st.data(), json_values)
def test_arbitrary_metadata_raises_only_vector_file_error(read_content, version, data, value):
    description = DESCRIPTIONS[version]
    key, inner_key = (data.draw(st.sampled_from(sorted(keys))) for keys in (description, description["selective"]))
    for change in ({key: value}, {"selective": description["selective"] | {inner_key: value}}):
        with suppress(VectorFileError):
            read_content(build_modified_file(version=version, **change))


def test_failed_write_preserves_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    path, vector = tmp_path / "vector.safetensors", read_vector(FIXTURE)
    write_vector(vector, path)
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_vector(replace(vector, model="new"), path)
    assert list(tmp_path.iterdir()) == [path]
    assert read_vector(path).model == "example/tiny"
