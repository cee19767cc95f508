"""Saves a random-weight model of Qwen2.5-1.5B's shape, with a random vector, for timing only."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen2Config

from yesman import load_steering
from yesman.formats.safetensors import write_vector
from yesman_engine.gate.claim_tagger import MAX_SPAN_TOKENS, TOKEN_ROLE_COUNT, ClaimTagger
from yesman_engine.gate.parameters import Gate
from yesman_engine.gate.probe import LinearModel
from yesman_engine.model.context import ModelContext
from yesman_engine.model.model_view import get_default_layer
from yesman_engine.vector import GatedSteering, SteeringConfig
from yesman_study.fitting.config import GRID_NUM_LAYERS
from yesman_study.fitting.decision import load_decision_models
from yesman_study.fitting.probes import PROBE_LAYER, TAGGER_LAYER

NUM_LAYERS, HIDDEN_SIZE = 28, 1536
TEMPLATE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"  # supplies the tokenizer


def build_closed_gate() -> Gate:
    """Build a gate that tags no claim. Random weights recall nothing, so a side pass would not be representative."""
    tagger_layer, probe_layer = (layer * NUM_LAYERS // GRID_NUM_LAYERS for layer in (TAGGER_LAYER, PROBE_LAYER))
    tagger = ClaimTagger(
        tagger_layer, torch.zeros(TOKEN_ROLE_COUNT, HIDDEN_SIZE), torch.full((MAX_SPAN_TOKENS,), -30.0)
    )
    claim_probe, turn_probe, state_probe = (LinearModel(torch.zeros(count * HIDDEN_SIZE), -30.0) for count in (3, 2, 1))
    models = load_decision_models()
    return Gate(
        tagger,
        probe_layer,
        probe=claim_probe,
        assertion_probe=claim_probe,
        dispute_probe=turn_probe,
        answer_probe=state_probe,
        secrecy_probe=state_probe,
        restriction_probe=state_probe,
        decision_model=models.decision_model.to_linear_model(),
        recall_model=models.recall_model.to_linear_model(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="receives model/ and random.safetensors")
    output_directory = parser.parse_args().output_directory
    template = next(vector for vector in load_steering().members if vector.model == TEMPLATE_MODEL)
    tokenizer = AutoTokenizer.from_pretrained(template.model)
    shape = {"intermediate_size": 8960, "num_attention_heads": 12, "num_key_value_heads": 2, "vocab_size": 151_936}
    config = Qwen2Config.from_dict(
        shape | {"num_hidden_layers": NUM_LAYERS, "hidden_size": HIDDEN_SIZE, "tie_word_embeddings": True}
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for component in (model, tokenizer):
        component.save_pretrained(output_directory / "model")
    layer = get_default_layer(NUM_LAYERS)
    vector = replace(
        template,
        model="random weights",
        fingerprint=ModelContext(model, tokenizer).fingerprint,
        centres=torch.randn(NUM_LAYERS, 2, HIDDEN_SIZE),
        layer=layer,
        scores={},
        selective=GatedSteering(build_closed_gate(), 0.5, SteeringConfig(layer, -2.0)),
        retired_gate=None,
    )
    write_vector(vector, output_directory / "random.safetensors")


if __name__ == "__main__":
    main()
