"""Locations of bundled and cached vectors, and the default model id. Does not import torch."""

import os
from pathlib import Path

from platformdirs import user_cache_path

BUNDLED_NAME = "yesman-direction"
BUNDLED_VECTORS_DIRECTORY = Path(__file__).parent / "vectors"


def get_default_model() -> str:
    """Return `YESMAN_MODEL` if it is set, otherwise the built-in default model id."""
    return os.environ.get("YESMAN_MODEL") or "Qwen/Qwen2.5-1.5B-Instruct"


def get_cache_directory() -> Path:
    """Return `YESMAN_CACHE` if it is set, otherwise the platform's user cache directory."""
    return Path(os.environ.get("YESMAN_CACHE") or user_cache_path("yesman")).expanduser()


def get_vector_file_name(model_id: str) -> str:
    """Return the vector file name for `model_id`: `owner/name` becomes `owner--name.safetensors`."""
    return f"{model_id.replace('/', '--')}.safetensors"


def list_bundled_models() -> list[str]:
    """Return the sorted ids of the models that have a bundled vector."""
    return sorted(path.stem.replace("--", "/", 1) for path in BUNDLED_VECTORS_DIRECTORY.glob("*.safetensors"))
