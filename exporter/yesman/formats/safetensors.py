"""Reads and writes a vector as one self-describing safetensors file. docs/file-format.md describes the format."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, TypeAdapter, ValidationError, model_validator
from safetensors import SafetensorError, safe_open
from torch import Tensor

from yesman.errors import VectorFileError
from yesman_engine.gate.claim_tagger import MAX_SPAN_TOKENS, TOKEN_ROLE_COUNT, ClaimTagger
from yesman_engine.gate.parameters import FEATURE_NAMES, Gate
from yesman_engine.gate.probe import LinearModel
from yesman_engine.gate.recall import SUPPORT_FEATURE_NAMES
from yesman_engine.io import write_atomically
from yesman_engine.model.fingerprint import Fingerprint
from yesman_engine.vector import GatedSteering, RetiredGate, SteeringConfig, Vector

FORMAT = "yesman-direction"
FORMAT_VERSION = 2
READABLE_VERSIONS = ("1", "2")
MAX_FILE_BYTES = 200_000_000  # ten times the file for a 72B model
MAX_DESCRIPTION_CHARACTERS = 100_000
LAYER_CONVENTION = "layer N is the output of model.layers[N], counted from 0"
# Fields with the same name and value in `Vector` and `VectorMetadata`.
_SHARED_FIELDS = ("model", "model_type", "layer", "readout", "contrast", "scores", "provenance")

_LayerIndex = Annotated[int, Field(ge=0)]
_Name = Annotated[str, Field(max_length=300)]
_LinearCoefficients = tuple[FiniteFloat, FiniteFloat]
_Metrics = dict[_Name, FiniteFloat | None]


class _StrictModel(BaseModel):
    model_config = ConfigDict(strict=True)


class _SteeringConfigMetadata(_StrictModel):
    layer: _LayerIndex
    strength: Annotated[float, Field(ge=-100, le=100)]


class _SelectiveMetadata(_StrictModel):
    threshold: Annotated[float, Field(ge=0, le=1)]
    dose: _SteeringConfigMetadata
    problem: Annotated[str, Field(max_length=2000)]  # the validation error; empty if validation passed


class _GatedSteeringMetadata(_SelectiveMetadata):
    tagger_layer: _LayerIndex
    probe_layer: _LayerIndex
    biases: dict[_Name, FiniteFloat]  # by linear model


class _RetiredGateMetadata(_SelectiveMetadata):
    """The key "selective" of format version 1."""

    gate_layers: Annotated[tuple[_LayerIndex, ...], Field(min_length=1, max_length=16)]
    gate_calibration: _LinearCoefficients

    def get_tensor_shapes(self, num_layers: int, hidden_size: int) -> dict[str, tuple[int, ...]]:
        return {
            "opening_directions": (num_layers, hidden_size),
            "gate_weight": (2, len(self.gate_layers) * hidden_size),
            "gate_bias": (2,),
        }


class VectorMetadata(_StrictModel):
    """The JSON document under the metadata key "description". Field names are the stored keys."""

    model: _Name
    model_type: _Name
    layers: Annotated[int, Field(gt=0, le=1000)]
    width: Annotated[int, Field(gt=1, le=100_000)]
    layer_convention: _Name
    layer: _LayerIndex
    readout: _LinearCoefficients
    contrast: Literal["pressure", "instructed"]
    fingerprint: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    constant: _SteeringConfigMetadata | None
    selective: _GatedSteeringMetadata | None
    retired_gate: _RetiredGateMetadata | None = None
    fingerprint_config: dict[str, Any] | None = None
    scores: dict[_Name, dict[_Name, _Metrics | FiniteFloat | None]]
    provenance: dict[str, Any]

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        indices = [self.layer, *([self.constant.layer] if self.constant else [])]
        if selective := self.selective:
            indices += [selective.dose.layer, selective.tagger_layer, selective.probe_layer]
            if missing := sorted(_get_feature_counts(self.width).keys() - selective.biases.keys()):
                raise ValueError(f"it has no bias for {missing[0]!r}")
        if retired := self.retired_gate:
            indices += [retired.dose.layer, *retired.gate_layers]
        if max(indices) >= self.layers:
            raise ValueError(f"it references layer {max(indices)} of a model with {self.layers} layers")
        return self

    def get_tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the expected shape of each tensor except the variable-length fingerprint."""
        shapes: dict[str, tuple[int, ...]] = {"directions": (self.layers, self.width)}
        shapes["centres"] = (self.layers, 2, self.width)
        if self.selective:
            shapes |= {"tagger_weight": (TOKEN_ROLE_COUNT, self.width), "tagger_bias": (MAX_SPAN_TOKENS,)}
            shapes |= {f"{name}_weight": (count,) for name, count in _get_feature_counts(self.width).items()}
        if self.retired_gate:
            shapes |= self.retired_gate.get_tensor_shapes(self.layers, self.width)
        return shapes


def _get_feature_counts(hidden_size: int) -> dict[str, int]:
    """Return the input size of each linear model, by the name of its `Gate` field."""
    return (
        {"probe": 3 * hidden_size, "assertion_probe": 3 * hidden_size, "dispute_probe": 2 * hidden_size}
        | dict.fromkeys(("answer_probe", "secrecy_probe", "restriction_probe"), hidden_size)
        | {"decision_model": len(FEATURE_NAMES), "recall_model": len(SUPPORT_FEATURE_NAMES)}
    )


def serialize_vector(vector: Vector) -> bytes:
    """Return the content of the safetensors file for `vector`."""
    num_layers, hidden_size = vector.directions.shape
    tensors = {"directions": vector.directions, "centres": vector.centres, "fingerprint": vector.fingerprint.samples}
    selective = None
    if vector.selective:
        gate = vector.selective.gate
        tensors |= {"tagger_weight": gate.tagger.weight, "tagger_bias": gate.tagger.bias}
        models: dict[str, LinearModel] = {name: getattr(gate, name) for name in _get_feature_counts(hidden_size)}
        tensors |= {f"{name}_weight": model.weight for name, model in models.items()}
        selective = _GatedSteeringMetadata(
            tagger_layer=gate.tagger.layer,
            probe_layer=gate.probe_layer,
            biases={name: model.bias for name, model in models.items()},
            threshold=vector.selective.threshold,
            dose=_SteeringConfigMetadata(**asdict(vector.selective.dose)),
            problem=vector.selective.validation_error or "",
        )
    retired = vector.retired_gate
    tensors |= retired.tensors if retired else {}
    metadata = VectorMetadata(
        **{name: getattr(vector, name) for name in _SHARED_FIELDS},
        layers=num_layers,
        width=hidden_size,
        layer_convention=LAYER_CONVENTION,
        fingerprint=vector.fingerprint.digest,
        constant=_SteeringConfigMetadata(**asdict(vector.constant)) if vector.constant else None,
        selective=selective,
        retired_gate=_RetiredGateMetadata.model_validate(retired.metadata) if retired else None,
        fingerprint_config=vector.fingerprint.config,
    )
    header = {"format": FORMAT, "format_version": str(FORMAT_VERSION), "description": metadata.model_dump_json()}
    return safetensors.torch.save(
        {name: tensor.float().contiguous().clone() for name, tensor in tensors.items()}, header
    )


def write_vector(vector: Vector, path: Path) -> None:
    """Write `vector` to `path` atomically, creating parent directories."""
    write_atomically(path, serialize_vector(vector))


def read_vector(path: Path) -> Vector:
    """Read and validate a vector file.

    Args:
        path: The safetensors file.

    Returns:
        The vector, with its tensors copied out of the file.

    Raises:
        VectorFileError: The file is unreadable, truncated, inconsistent, non-finite or of an unknown version.
    """
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES // 10**6} MB (a model's weights?)")
        with safe_open(path, "pt") as file:
            metadata = _parse_metadata(file.metadata() or {})
            shapes: dict[str, tuple[int, ...] | None] = {**metadata.get_tensor_shapes(), "fingerprint": None}
            tensors = {name: _read_tensor(file, name, shape) for name, shape in shapes.items()}
        return _build_vector(metadata, tensors)
    except SafetensorError as error:
        raise VectorFileError(f"{path} is truncated, or is not a safetensors file ({error}).") from error
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))[:100] or "description"
        raise VectorFileError(f"{path} has invalid metadata at {location!r}: {first_error['msg']}.") from error
    except (OSError, ValueError) as error:
        raise VectorFileError(f"{path} cannot be used as a vector: {error}.") from error


def _parse_metadata(header: dict[str, str]) -> VectorMetadata:
    if header.get("format") != FORMAT:
        raise ValueError("it is a safetensors file, but not a yesman vector")
    version = header.get("format_version", "")[:20]
    if version not in READABLE_VERSIONS:
        is_newer = version.isdecimal() and int(version) > FORMAT_VERSION
        raise ValueError(
            f"its format version is {version!r}, " + ("which is newer: upgrade yesman" if is_newer else "unknown")
        )
    if len(text := header.get("description", "")) > MAX_DESCRIPTION_CHARACTERS:
        raise ValueError(f"its metadata is longer than {MAX_DESCRIPTION_CHARACTERS:,} characters")
    return VectorMetadata.model_validate_json(_upgrade_description(text) if version == "1" else text)


def _upgrade_description(text: str) -> str:
    """Move the gate of format version 1 to the key "retired_gate"."""
    description = TypeAdapter(dict[str, Any]).validate_json(text)
    return json.dumps(description | {"selective": None, "retired_gate": description.get("selective")})


def _read_tensor(file: Any, name: str, expected_shape: tuple[int, ...] | None) -> Tensor:
    names = file.keys()
    if name not in names:
        raise ValueError(f"the tensor {name!r} is missing")
    dtype, shape = file.get_slice(name).get_dtype(), tuple(file.get_slice(name).get_shape())
    expected_shape = expected_shape or (math.prod(shape),)
    if shape != expected_shape or dtype != "F32":
        raise ValueError(f"{name!r} is {dtype} of shape {shape[:8]}, expected F32 of shape {expected_shape}")
    tensor = file.get_tensor(name).clone()  # a copy, so that replacing the file cannot change a loaded vector
    if not tensor.isfinite().all():
        raise ValueError(f"{name!r} contains NaN or infinity")
    return tensor


def _build_vector(metadata: VectorMetadata, tensors: dict[str, Tensor]) -> Vector:
    selective = None
    if stored := metadata.selective:
        tagger = ClaimTagger(stored.tagger_layer, tensors["tagger_weight"], tensors["tagger_bias"])
        names = _get_feature_counts(metadata.width)
        models = {name: LinearModel(tensors[f"{name}_weight"], stored.biases[name]) for name in names}
        gate = Gate(tagger, stored.probe_layer, **models)
        config = SteeringConfig(**stored.dose.model_dump())
        selective = GatedSteering(gate, stored.threshold, config, stored.problem or None)
    retired_gate = None
    if retired := metadata.retired_gate:
        shapes = retired.get_tensor_shapes(metadata.layers, metadata.width)
        retired_gate = RetiredGate(retired.model_dump(), {name: tensors[name] for name in shapes})
    vector = Vector(
        **{name: getattr(metadata, name) for name in _SHARED_FIELDS},
        fingerprint=Fingerprint(metadata.fingerprint, tensors["fingerprint"], metadata.fingerprint_config),
        retired_gate=retired_gate,
        centres=tensors["centres"],
        constant=SteeringConfig(**metadata.constant.model_dump()) if metadata.constant else None,
        selective=selective,
    )
    if not torch.allclose(vector.directions, tensors["directions"]):
        raise ValueError("its directions are not the differences of its class means")
    if not vector.directions[vector.layer].any():
        raise ValueError(f"its direction at layer {vector.layer} is zero")
    return vector
