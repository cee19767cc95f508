"""Constants and helpers for the repo that the Hub tests publish to."""

import safetensors.torch
import torch

REPO_ID, VECTOR_FILE_NAME = "example/vectors", "example--tiny.safetensors"
WEIGHTS = safetensors.torch.save({"weight": torch.zeros(400, 400)}, {"format": "pt"})


def read_card(hub):
    return hub.repos[REPO_ID].files["README.md"].decode()
