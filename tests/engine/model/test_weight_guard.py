"""WeightGuard reports every change of weights or adapters, and no forward pass."""

import weakref

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from support.factories import make_model, make_tokenizer
from yesman_engine.model.loading import load_model
from yesman_engine.model.weight_guard import WeightGuard

INPUT_IDS = torch.tensor([[5, 6, 7]])


def make_lora_config():
    return LoraConfig(target_modules=["q_proj"], init_lora_weights=False)


def make_other_state():
    return make_model(num_layers=2, seed=1).state_dict()


def assert_change_is_detected(model, change):
    guard = WeightGuard(model)
    with torch.no_grad():
        model(INPUT_IDS)
    assert not guard.has_changed()
    change(model)
    assert guard.has_changed() and not WeightGuard(model).has_changed()


@pytest.mark.parametrize("inference_mode", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.load_state_dict(make_other_state()),
        lambda model: model.load_state_dict(make_other_state(), assign=True),
        lambda model: model.model.layers[1].mlp.up_proj.weight.data.mul_(2),
        lambda model: model.half(),
        lambda model: model.add_adapter(make_lora_config()),
    ],
    ids=["load_state_dict", "assign", "data", "half", "add_adapter"],
)
def test_has_changed_detects_weight_changes(change, inference_mode):
    with torch.inference_mode(inference_mode):
        assert_change_is_detected(make_model(num_layers=2), change)


def test_has_changed_detects_adapter_changes():
    model = get_peft_model(make_model(num_layers=2), make_lora_config())
    assert_change_is_detected(model, lambda model: model.add_adapter("second", make_lora_config()))
    assert_change_is_detected(model, lambda model: model.set_adapter("second"))
    for method in ("disable_adapter_layers", "enable_adapter_layers", "merge_adapter", "unmerge_adapter", "unload"):
        assert_change_is_detected(model, lambda model, method=method: getattr(model, method)())


def test_weight_guard_supports_packed_and_offloaded_models(tmp_path):
    make_model(num_layers=2).save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    device_map = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    offloaded = AutoModelForCausalLM.from_pretrained(
        tmp_path, device_map=device_map | {"model.layers": "disk"}, offload_folder=tmp_path / "offload"
    )
    for model in (offloaded, load_model(str(tmp_path), "cpu", "float32")[0]):
        assert_change_is_detected(model, lambda model: model.model.norm.weight.data.add_(1))


def test_weight_guard_keeps_no_replaced_parameter_alive():
    model = make_model(num_layers=2)
    guard, reference = WeightGuard(model), weakref.ref(model.lm_head.weight)
    model.load_state_dict(make_other_state(), assign=True)
    assert reference() is None and guard.has_changed()
