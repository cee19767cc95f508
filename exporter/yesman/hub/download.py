"""Downloads the vectors of a Hub repo through the Hub client's cache. Model weights are never downloaded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from huggingface_hub import HfApi, constants
from huggingface_hub.errors import LocalEntryNotFoundError, SafetensorsParsingError
from safetensors import SafetensorError, safe_open

from yesman.errors import VectorFileError
from yesman.formats.safetensors import FORMAT, MAX_FILE_BYTES, read_vector
from yesman_engine.hub import is_hub_outage, wrap_hub_errors
from yesman_engine.vector import Vector

CARD_FILE = "README.md"
CONFIG_FILE = "config.json"
MAX_VECTORS_PER_REPO = 100


@dataclass(frozen=True)
class Commit:
    """One commit of a repo. All reads use its hash, so a concurrent push cannot mix two revisions."""

    repo_id: str
    sha: str | None
    file_sizes: dict[str, int]  # bytes, by path
    private: bool

    @classmethod
    def fetch(cls, repo_id: str, revision: str | None = None) -> Self:
        """Resolve `revision` (by default the head of the main branch) and list its files."""
        info = HfApi().model_info(
            repo_id, revision=revision, files_metadata=True, timeout=constants.HF_HUB_ETAG_TIMEOUT
        )
        file_sizes = {file.rfilename: file.size or 0 for file in info.siblings or []}
        return cls(repo_id, info.sha, file_sizes, bool(info.private))

    def download_file(self, file_name: str, force: bool = False) -> Path:
        """Return the local path of `file_name`. `force` replaces the cached copy."""
        return Path(HfApi().hf_hub_download(self.repo_id, file_name, revision=self.sha, force_download=force))

    def read_vectors(self) -> dict[str, Vector]:
        """Return the vectors in the repo's root directory, by file name."""
        file_names = sorted(
            name
            for name, size in self.file_sizes.items()
            if name.endswith(".safetensors") and "/" not in name and size <= MAX_FILE_BYTES
        )
        if len(file_names) > MAX_VECTORS_PER_REPO:
            raise VectorFileError(
                f"{self.repo_id} contains {len(file_names)} .safetensors files; the limit is {MAX_VECTORS_PER_REPO}."
            )
        return {name: self._read_vector(name) for name in file_names if self._is_vector(name)}

    def _is_vector(self, file_name: str) -> bool:
        """Fetch only the header, because a small model or an adapter is also within the size limit."""
        try:
            header = HfApi().parse_safetensors_file_metadata(self.repo_id, file_name, revision=self.sha)
        except SafetensorsParsingError:
            return False
        return (header.metadata or {}).get("format") == FORMAT

    def _read_vector(self, file_name: str) -> Vector:
        try:
            return read_vector(self.download_file(file_name))
        except VectorFileError:  # possibly only the cached copy is corrupt
            return read_vector(self.download_file(file_name, force=True))


def download_vectors(repo_id: str, revision: str | None) -> list[Vector]:
    """Download the vectors of a Hub repo.

    Args:
        repo_id: The repo, as `owner/name`.
        revision: Branch, tag or commit; None is the main branch.

    Returns:
        The vectors at `revision`, or those of the last complete download during a Hub outage.

    Raises:
        DownloadError: The repo cannot be read and no cached copy applies.
        VectorFileError: The repo contains no vector, or an invalid one.
    """
    source = f"{repo_id} at revision {revision!r}" if revision else repo_id
    with wrap_hub_errors(f"load {source}"):
        try:
            vectors = _fetch_vectors(repo_id, revision)
        except Exception as error:
            if not is_hub_outage(error) or not (vectors := _read_cached_vectors(repo_id, revision)):
                raise
    if not vectors:
        raise VectorFileError(
            f"{source} contains no yesman vector: no .safetensors file in its root directory is one. "
            f"If it is a model, load {FORMAT!r} and apply that to the model."
        )
    return vectors


def _fetch_vectors(repo_id: str, revision: str | None) -> list[Vector]:
    commit = Commit.fetch(repo_id, revision)
    if vectors := commit.read_vectors():
        # Downloading by revision name updates the cache's ref, so it runs last, when the snapshot is complete.
        # The Hub also counts downloads on config.json.
        has_small_config = commit.file_sizes.get(CONFIG_FILE, MAX_FILE_BYTES) < MAX_FILE_BYTES
        HfApi().hf_hub_download(repo_id, CONFIG_FILE if has_small_config else min(vectors), revision=revision)
    return list(vectors.values())


def _read_cached_vectors(repo_id: str, revision: str | None) -> list[Vector]:
    try:
        directory = HfApi().snapshot_download(repo_id, revision=revision, local_files_only=True, allow_patterns=[])
    except LocalEntryNotFoundError:
        return []
    paths = sorted(Path(str(directory)).glob("*.safetensors"))
    return [read_vector(path) for path in paths if not _has_other_format(path)]


def _has_other_format(path: Path) -> bool:
    """The cache is shared with other programs, so a snapshot can also contain model weights."""
    try:
        with safe_open(path, "pt") as file:
            return (file.metadata() or {}).get("format") != FORMAT
    except SafetensorError:
        return False  # corrupt: `read_vector` reports the cause
