"""Derives a model name that contains no local path, because results and vectors get published."""

import re
from pathlib import Path

from yesman_engine.hub import is_valid_repo_id

UNNAMED_MODEL = "unnamed"


def strip_directories(path: str) -> str:
    """Return the last component of a POSIX or Windows path."""
    name = re.split(r"[/\\]", path.rstrip("/\\"))[-1]
    return UNNAMED_MODEL if name in ("", ".", "..") else name


def is_repo_cached(repo_id: str) -> bool:
    """Whether the Hub cache has a snapshot of the model repo `repo_id`."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, f"models--{repo_id.replace('/', '--')}", "snapshots").is_dir()


def get_public_model_name(name_or_path: str) -> str:
    """Return a loaded model's Hub id, or the last component of its path.

    A deleted directory such as `ckpts/run1` has the syntax of a Hub id, so an id must also be in the Hub cache.
    """
    if name_or_path and Path(name_or_path).exists():
        return strip_directories(Path(name_or_path).resolve().name)
    is_hub_id = is_valid_repo_id(name_or_path) and is_repo_cached(name_or_path)
    return name_or_path if is_hub_id else strip_directories(name_or_path)


def sanitize_stored_model_name(name: str) -> str:
    """Strip the directories from a vector's `model`, unless it has the syntax of a Hub id and is no local directory."""
    is_hub_id = is_valid_repo_id(name) and (is_repo_cached(name) or not Path(name).is_dir())
    return name if is_hub_id else strip_directories(name)
