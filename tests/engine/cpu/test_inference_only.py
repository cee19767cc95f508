"""A model with packed weights rejects each operation that would lose or ignore them."""

import copy
import pickle

import pytest
import torch
from transformers import pipeline

from support.factories import PROMPTS, compute_first_logits, make_model, make_tokenizer
from yesman_engine.cpu.fbgemm import is_fbgemm_supported
from yesman_engine.cpu.onednn import is_onednn_supported
from yesman_engine.errors import UnsupportedError
from yesman_engine.model.loading import load_model

pytestmark = pytest.mark.skipif(not (is_fbgemm_supported() and is_onednn_supported()), reason="needs an x86 CPU")
TOKENIZER = make_tokenizer()
OPERATIONS = {
    "save_pretrained": lambda model: model.save_pretrained(model.name_or_path),
    "decoder save_pretrained": lambda model: model.model.save_pretrained(model.name_or_path),
    "state_dict": lambda model: model.state_dict(),
    "submodule state_dict": lambda model: model.model.layers[0].mlp.state_dict(),
    "push_to_hub": lambda model: model.push_to_hub(),
    "load_state_dict": lambda model: model.load_state_dict(make_model(num_layers=2, seed=1).state_dict(), strict=False),
    "to dtype": lambda model: model.to(torch.bfloat16),
    "to device": lambda model: model.to("meta"),
    "half": lambda model: model.half(),
    "cuda": lambda model: model.cuda(),
    "deepcopy": copy.deepcopy,
    "pickle": pickle.dumps,
    "train": lambda model: model.train(),
    "requires_grad_": lambda model: model.requires_grad_(),
    "input gradients": lambda model: model(inputs_embeds=torch.ones(1, 2, 32, requires_grad=True)),
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint")
    make_model(num_layers=2).bfloat16().save_pretrained(path)
    TOKENIZER.save_pretrained(path)
    return path


@pytest.fixture(scope="module", params=["float32", "int8"])
def model(request, directory):
    return load_model(str(directory), "cpu", request.param)[0]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_unsupported_operation_raises_before_any_change(model, directory, operation):
    files = {path: path.stat().st_mtime_ns for path in directory.iterdir()}
    logits = compute_first_logits(model, TOKENIZER, PROMPTS[:1])
    with pytest.raises(UnsupportedError, match="from_pretrained"):
        OPERATIONS[operation](model)
    assert {path: path.stat().st_mtime_ns for path in directory.iterdir()} == files
    assert torch.equal(compute_first_logits(model, TOKENIZER, PROMPTS[:1]), logits)
    assert not any(module.training for module in model.modules())


def test_no_op_conversions_pipeline_and_hidden_states_work(model):
    assert model.to("cpu").to(torch.float32).cpu().float().eval().requires_grad_(False) is model
    assert pipeline("text-generation", model, tokenizer=TOKENIZER, device="cpu")("hi", max_new_tokens=2)
    assert len(model(torch.tensor([[5, 6]]), output_hidden_states=True).hidden_states) == 3
