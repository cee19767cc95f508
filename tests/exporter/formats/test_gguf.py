"""The control vector's layout and its equivalence to the hook. benchmarks/llama_cpp_check.py runs llama.cpp."""

from dataclasses import replace

import pytest
import torch
from gguf import GGMLQuantizationType, GGUFReader

from support.factories import PROMPTS, encode_prompts, make_model, make_random_vector, make_tokenizer
from yesman import load_steering
from yesman.cli import main
from yesman.errors import InputError
from yesman.formats.gguf import serialize_gguf
from yesman.formats.safetensors import write_vector
from yesman_engine.vector import SteeringConfig


@pytest.mark.parametrize("config", [SteeringConfig(1, -1.5), SteeringConfig(4, 2.0)])
def test_gguf_direction_n_equals_hook_delta_at_layer_n(tmp_path, config):
    model, tokenizer = make_model("llama"), make_tokenizer()
    source, out = tmp_path / "vector.safetensors", tmp_path / "vector.gguf"
    write_vector(replace(make_random_vector(model, tokenizer), constant=config), source)
    assert main(["export", "--vector", str(source), "--format", "gguf", "--out", str(out)]) == 0

    reader = GGUFReader(out)
    keys = ("general.architecture", "controlvector.model_hint", "controlvector.layer_count")
    assert [reader.fields[key].contents() for key in keys] == ["controlvector", "llama", 1]
    (tensor,) = reader.tensors
    assert (tensor.name, list(tensor.shape)) == (f"direction.{config.layer}", [32])
    assert tensor.tensor_type == GGMLQuantizationType.F32

    inputs = encode_prompts(tokenizer, PROMPTS[:1])
    with load_steering(source).apply(model, tokenizer, mode="constant", layer=config.layer, strength=config.strength):
        steered = model(**inputs).logits
    model.model.layers[config.layer].register_forward_hook(lambda _, __, output: output + torch.tensor(tensor.data))
    torch.testing.assert_close(model(**inputs).logits, steered)


@pytest.mark.parametrize(("config", "cause"), [(None, "no constant steering"), (SteeringConfig(0, -1.0), "layer 0")])
def test_serialize_gguf_rejects_unsupported_config(config, cause):
    with pytest.raises(InputError, match=cause):
        serialize_gguf(replace(make_random_vector(make_model(), make_tokenizer()), constant=config))
