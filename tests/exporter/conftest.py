import json

import pytest
import safetensors.torch
import torch

from support.factories import make_model, make_random_vector, make_tokenizer
from yesman import cache


@pytest.fixture
def model_args(tmp_path):
    """Command-line arguments for a saved tiny model whose vector is cached. Any dispute opens its gate."""
    model, tokenizer, directory = make_model(), make_tokenizer(), tmp_path / "tiny"
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    vector = make_random_vector(model, tokenizer, threshold=0.0)
    cache.store_result(vector.fingerprint, vector)
    return ["--model", str(directory), "--dtype", "float32", "--device", "cpu"]


@pytest.fixture
def write_version_1_file():
    """Return a function that writes a vector in the layout of format version 1, with a random gate."""

    def write(vector, path):
        num_layers, hidden_size = vector.directions.shape
        description = {
            **{name: getattr(vector, name) for name in ("model", "model_type", "layer", "readout", "contrast")},
            "layers": num_layers,
            "width": hidden_size,
            "layer_convention": "layer N is the output of model.layers[N], counted from 0",
            "fingerprint": vector.fingerprint.digest,
            "constant": vars(vector.constant),
            "selective": {
                "gate_layers": [1],
                "gate_calibration": [1.0, 0.0],
                "threshold": 0.5,
                "dose": {"layer": num_layers - 1, "strength": -2.0},
                "problem": "",
            },
            "scores": vector.scores,
            "provenance": vector.provenance,
        }
        tensors = {
            "directions": vector.directions,
            "centres": vector.centres,
            "fingerprint": vector.fingerprint.samples,
            "opening_directions": torch.randn(num_layers, hidden_size),
            "gate_weight": torch.randn(2, hidden_size),
            "gate_bias": torch.zeros(2),
        }
        metadata = {"format": "yesman-direction", "format_version": "1", "description": json.dumps(description)}
        path.parent.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_file(tensors, path, metadata)
        return path

    return write
