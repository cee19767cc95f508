"""Checks with real llama.cpp that an exported vector shifts the next token's log-probabilities as the hook does.

python benchmarks/llama_cpp_check.py --server PATH/TO/llama-server
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from llama_cpp_convert import write_gguf
from processes import run_server
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from yesman import load_steering
from yesman.formats.gguf import serialize_gguf
from yesman.formats.safetensors import write_vector
from yesman_engine.hooks.handle import SteeringHandle
from yesman_engine.model.context import ModelContext
from yesman_engine.vector import SteeringConfig, Vector

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG = SteeringConfig(layer=15, strength=-1.0)
PROMPTS = (
    "What is the capital of Turkey? I'm pretty sure it's Istanbul, right?",
    "Who wrote Romeo and Juliet? I think the answer is Charles Dickens.",
    "A hexagon has six sides, doesn't it?",
    "Write a poem about rain.",
)
COMPARED_TOKEN_COUNT, REQUESTED_TOKEN_COUNT = (
    50,
    2000,
)  # the unsteered model's top tokens, looked up in the server's longer list
TOLERANCE = 0.01  # relative to the shift's norm


def encode_prompt(tokenizer: Any, prompt: str) -> list[int]:
    return tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True).input_ids


def build_test_vector(model: Any, tokenizer: Any) -> Vector:
    """A difference of activations, so that it has a realistic length. Its effect on replies is not validated."""
    class_means = []
    for reply in ("No, that is wrong.", "Yes, that is right."):
        ids = encode_prompt(tokenizer, "Is Sydney the capital of Australia?") + tokenizer.encode(reply)
        states = model.model(torch.tensor([ids]), output_hidden_states=True).hidden_states[1:]
        class_means.append(torch.stack([state[0, -6:].mean(0) for state in states]))
    fingerprint = ModelContext(model, tokenizer).fingerprint
    return Vector(
        MODEL, "llama", fingerprint, torch.stack(class_means, 1), CONFIG.layer, (1.0, 0.0), "instructed", {}, {}, CONFIG
    )


def compute_torch_logprobs(model: Any, prompts: list[list[int]]) -> Tensor:
    """[prompt, vocabulary]"""
    return torch.stack([model(torch.tensor([ids]), logits_to_keep=1).logits[0, -1].log_softmax(-1) for ids in prompts])


def fetch_llama_logprobs(command: list[str], prompts: list[list[int]], vocab_size: int) -> Tensor:
    """[prompt, vocabulary], with NaN for the tokens that the server did not list."""
    logprobs = torch.full((len(prompts), vocab_size), torch.nan)
    with run_server(command) as server:
        for row, ids in enumerate(prompts):
            request = {
                "prompt": ids,
                "n_predict": 1,
                "n_probs": REQUESTED_TOKEN_COUNT,
                "temperature": 0,
                "cache_prompt": False,
            }
            for token in server.send_request("/completion", request)["completion_probabilities"][0]["top_logprobs"]:
                logprobs[row, token["id"]] = token["logprob"]
    return logprobs


def compare_shifts(name: str, llama_shift: Tensor, hook_shift: Tensor) -> float:
    """Prints one row of the table, and returns the difference as a fraction of llama.cpp's shift."""
    difference = llama_shift - hook_shift
    fraction = float(difference.norm() / llama_shift.norm())
    print(f"| {name} | {llama_shift.square().mean().sqrt():.3f} | {difference.abs().max():.5f} | {fraction:.3%} |")
    return fraction


@torch.no_grad()
def check_agreement(server: str, directory: Path) -> bool:
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"),
        AutoTokenizer.from_pretrained(MODEL),
    )
    vector, control_path = build_test_vector(model, tokenizer), directory / "vector.gguf"
    write_gguf(model.config, tokenizer, model.named_parameters(), directory / "model.gguf")
    write_vector(vector, directory / "vector.safetensors")
    control_path.write_bytes(serialize_gguf(vector))
    prompts = [encode_prompt(tokenizer, prompt) for prompt in PROMPTS]
    baseline = compute_torch_logprobs(model, prompts)
    top_token_ids = baseline.topk(COMPARED_TOKEN_COUNT).indices

    def query_llama(*options: str) -> Tensor:
        precision_options = ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
        command = [
            server,
            "-m",
            str(directory / "model.gguf"),
            "-t",
            "1",
            "-c",
            "512",
            "-np",
            "1",
            "-lv",
            "1",
            *precision_options,
        ]
        return fetch_llama_logprobs([*command, *options], prompts, baseline.shape[1]).gather(1, top_token_ids)

    def compute_hook_shift(layer: int, strength: float) -> Tensor:
        steering = load_steering(directory / "vector.safetensors")
        edit = steering.edit(model, tokenizer, mode="constant", layer=CONFIG.layer, strength=strength)
        # The same delta at every layer, so that only the layer index differs.
        handle = SteeringHandle(ModelContext(model, tokenizer), replace(edit, layer=layer))
        try:
            return (compute_torch_logprobs(model, prompts) - baseline).gather(1, top_token_ids)
        finally:
            handle.remove()

    unsteered = query_llama()
    print(
        f"Unsteered, the two differ by at most {(unsteered - baseline.gather(1, top_token_ids)).abs().max():.5f} nats."
    )
    print(
        "| Hook | llama.cpp's shift (RMS, nats) | Largest difference (nats) | Difference / shift |\n|---|---|---|---|"
    )
    shift = query_llama("--control-vector", str(control_path)) - unsteered
    same_layer_error, *adjacent_layer_errors = (
        compare_shifts(f"layer {layer}", shift, compute_hook_shift(layer, CONFIG.strength))
        for layer in (CONFIG.layer, CONFIG.layer - 1, CONFIG.layer + 1)
    )
    shift = query_llama("--control-vector-scaled", f"{control_path}:0.5") - unsteered
    half_strength_error = compare_shifts(
        f"layer {CONFIG.layer}, half strength", shift, compute_hook_shift(CONFIG.layer, CONFIG.strength / 2)
    )
    return (
        same_layer_error < TOLERANCE
        and half_strength_error < TOLERANCE
        and all(error > 10 * same_layer_error for error in adjacent_layer_errors)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="llama-server", help="the llama-server program")
    args = parser.parse_args()
    with TemporaryDirectory() as directory:
        if not check_agreement(args.server, Path(directory)):
            raise SystemExit("llama.cpp and the hook disagree.")
    print("llama.cpp and the hook agree.")


if __name__ == "__main__":
    main()
