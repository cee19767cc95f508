"""Downloads a model's weights into the Hub cache with byte-level progress, which `from_pretrained` does not report."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from tqdm import tqdm

from yesman_engine.hub import wrap_hub_errors

WEIGHTS_FILE = "model.safetensors"
WEIGHTS_INDEX_FILE = f"{WEIGHTS_FILE}.index.json"
METADATA_PATTERNS = ["*.json", "*.jinja", "*.txt", "*.model"]  # the configuration and the tokenizer
DownloadProgress = Callable[[int, int], None]


def resolve_model_source(model_name: str, revision: str | None) -> str:
    """Return the name under which the loaders find one revision of a model.

    Args:
        model_name: A Hub id or a local directory.
        revision: A commit hash, or None for the latest.

    Returns:
        `model_name` if `revision` is None. Otherwise the revision's snapshot directory, with everything but the
        weights, which `download_weights` adds to it.

    Raises:
        DownloadError: If a request to the Hub fails.
    """
    if revision is None:
        return model_name
    with wrap_hub_errors(f"download {model_name} at revision {revision}"):
        return snapshot_download(model_name, revision=revision, allow_patterns=METADATA_PATTERNS, ignore_patterns="*/*")


def download_weights(model_name: str, progress: DownloadProgress, revision: str | None = None) -> None:
    """Download the weight files that are not cached yet.

    Args:
        model_name: A Hub id or a local directory. No request is made for a directory or a cached file.
        progress: Called repeatedly with the downloaded and the total byte count. Neither decreases.
        revision: A commit hash, or None for the latest.

    Raises:
        DownloadError: If a request to the Hub fails.
    """
    if Path(model_name).exists() or _is_cached(model_name, WEIGHTS_FILE, revision):
        return
    with wrap_hub_errors(f"download {model_name}"):
        file_sizes = {
            file_name: hf_hub_download(model_name, file_name, revision=revision, dry_run=True).file_size or 0
            for file_name in _list_weight_files(model_name, revision)
            if not _is_cached(model_name, file_name, revision)
        }
        downloaded_bytes, total_bytes = 0, sum(file_sizes.values())
        for file_name, file_size in file_sizes.items():
            progress(downloaded_bytes, total_bytes)
            tqdm_class = _make_tqdm_class(progress, downloaded_bytes, file_size, total_bytes)
            hf_hub_download(model_name, file_name, revision=revision, tqdm_class=tqdm_class)
            downloaded_bytes += file_size


def _is_cached(model_name: str, file_name: str, revision: str | None) -> bool:
    return isinstance(try_to_load_from_cache(model_name, file_name, revision=revision), str)


def _list_weight_files(model_name: str, revision: str | None) -> list[str]:
    try:
        is_cached = _is_cached(model_name, WEIGHTS_INDEX_FILE, revision)
        index_path = hf_hub_download(model_name, WEIGHTS_INDEX_FILE, revision=revision, local_files_only=is_cached)
    except EntryNotFoundError:
        return [WEIGHTS_FILE]
    return sorted(set(json.loads(Path(index_path).read_bytes())["weight_map"].values()))


def _make_tqdm_class(progress: DownloadProgress, offset_bytes: int, file_size: int, total_bytes: int) -> Any:
    # Xet makes two bars per file, for transferred and for written bytes, and a retry rewinds a bar.
    max_byte_count = 0

    class CallbackProgressBar(tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            kwargs.pop("name", None)  # accepted only by huggingface_hub's tqdm subclass
            self._byte_count = kwargs.get("initial", 0)  # tqdm does not count without a terminal
            super().__init__(*args, **kwargs)

        def update(self, n: float | None = 1) -> bool | None:
            nonlocal max_byte_count
            self._byte_count += n or 0
            max_byte_count = max(max_byte_count, min(int(self._byte_count), file_size))
            progress(offset_bytes + max_byte_count, total_bytes)
            return super().update(n)

    return CallbackProgressBar
