"""Adds one vector to a Hub repo in a single commit, with its charts and a card for all of the repo's vectors."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, constants, get_token, is_offline_mode
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from yesman.errors import DownloadError, InputError
from yesman.formats.safetensors import FORMAT, read_vector, serialize_vector
from yesman.hub.download import CARD_FILE, CONFIG_FILE, MAX_VECTORS_PER_REPO, Commit
from yesman.hub.model_card import CHART_PROTOCOLS, RepoEntry, render_model_card
from yesman.paths import BUNDLED_VECTORS_DIRECTORY, get_vector_file_name
from yesman_engine.hub import NO_TOKEN_MESSAGE, is_valid_repo_id, wrap_hub_errors
from yesman_engine.model.naming import is_repo_cached, sanitize_stored_model_name, strip_directories
from yesman_engine.vector import Vector
from yesman_study.reporting.results_io import CHARTS_DIRECTORY, VECTOR_FILE, find_bundled_results, read_summary

MAX_CONFIG_BYTES = 1_000_000


@dataclass(frozen=True)
class _Upload:
    vector: Vector
    content: bytes
    charts: dict[str, Path]  # by file name


@dataclass(frozen=True)
class _Changes:
    added: dict[str, bytes]  # by repo path; the vector file is first
    removed: list[str]  # files of the replaced vector


def publish_vector(
    path: Path, repo_id: str, *, public: bool, dry_run_directory: Path | None, log: Callable[[str], None]
) -> str:
    """Publish a vector, its charts and a model card.

    Args:
        path: A vector file or a results directory.
        repo_id: The target repo, as `owner/name`. It is created if it does not exist.
        public: The visibility of a new repo. An existing repo keeps its visibility.
        dry_run_directory: If given, the files are written there and nothing is uploaded.
        log: Called with each line that describes the commit, before it is made.

    Returns:
        The repo's URL, or `dry_run_directory`.

    Raises:
        DownloadError: A Hub request failed, or the repo changed concurrently.
        InputError: `path` or `repo_id` is invalid, or unrelated files would be overwritten.
    """
    if not is_valid_repo_id(repo_id) or repo_id.endswith(".safetensors"):
        raise InputError(f"repo must be a Hub repo id of the form USER/NAME, got {repo_id!r}.")
    upload = _read_upload(path)
    if dry_run_directory is not None:
        _write_dry_run(upload, repo_id, dry_run_directory, log)
        return str(dry_run_directory)
    with wrap_hub_errors(f"publish to {repo_id}"):
        if is_offline_mode() or get_token() is None:
            cause = "offline mode is on (HF_HUB_OFFLINE)" if is_offline_mode() else NO_TOKEN_MESSAGE
            raise DownloadError(f"Could not publish to {repo_id}: {cause}.")
        head = _get_head_commit(repo_id)
        changes = _plan_changes(upload, repo_id, head)
        if head is None:
            log(f"Creating {repo_id} as a {'public' if public else 'private'} repo.")
        else:
            log(f"{repo_id} exists, and stays {'private' if head.private else 'public'}.")
        _log_changes(changes, head, log)
        return _commit_changes(changes, head or _create_repo(repo_id, public))


def _read_upload(path: Path) -> _Upload:
    file = path / VECTOR_FILE if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"path {path} is neither a vector file nor a results directory with a {VECTOR_FILE}.")
    vector = read_vector(file)
    charts = _find_charts(path) if path.is_dir() else _find_bundled_charts(vector)
    if (public_name := _resolve_public_name(vector.model)) == vector.model:
        return _Upload(vector, file.read_bytes(), charts)
    vector = replace(vector, model=public_name)
    return _Upload(vector, serialize_vector(vector), charts)


def _resolve_public_name(name: str) -> str:
    """Strip a stored local path. One such as `ckpts/run1` differs from a Hub id only in that no such repo exists."""
    if not is_valid_repo_id(name) or is_repo_cached(name):
        return sanitize_stored_model_name(name)
    try:
        with wrap_hub_errors(f"read {name}"):
            HfApi().model_info(name, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except DownloadError as error:
        cause = error.__cause__
        is_missing = isinstance(cause, RepositoryNotFoundError) and not isinstance(cause, GatedRepoError)
        return strip_directories(name) if is_missing else sanitize_stored_model_name(name)
    return name


def _find_charts(results_directory: Path) -> dict[str, Path]:
    return {chart.name: chart for chart in sorted((results_directory / CHARTS_DIRECTORY).glob("[!.]*.png"))}


def _find_bundled_charts(vector: Vector) -> dict[str, Path]:
    """Return the charts of a bundled vector's own protocol, and those that only the other protocol draws."""
    bundled_paths = BUNDLED_VECTORS_DIRECTORY.glob("*.safetensors")
    if not any(_are_vectors_equal(vector, read_vector(path)) for path in bundled_paths):
        return {}
    charts = {}
    for directory in find_bundled_results():
        if (summary := read_summary(directory)).model == vector.model:
            for name, chart in _find_charts(directory).items():
                if summary.provenance.protocol == CHART_PROTOCOLS.get(chart.stem, vector.provenance.get("protocol")):
                    charts[name] = chart
    return charts


def _are_vectors_equal(left: Vector, right: Vector) -> bool:
    """Compare fields, because the order of metadata keys in the serialized bytes is not deterministic."""
    return (
        (left.model, left.scores, left.provenance) == (right.model, right.scores, right.provenance)
        and left.fingerprint.matches(right.fingerprint)
        and torch.equal(left.centres, right.centres)
    )


def _get_head_commit(repo_id: str) -> Commit | None:
    """Return None if the repo does not exist. Raise InputError if it has an unrelated card or config.json."""
    try:
        head = Commit.fetch(repo_id)
    except RepositoryNotFoundError:
        return None
    conflicts = [name for name in (CARD_FILE, CONFIG_FILE) if name in head.file_sizes]
    if conflicts and not _is_yesman_repo(head):
        raise InputError(
            f"{repo_id} was not created by `yesman publish`, and publishing would replace its "
            f"{' and '.join(conflicts)}. Specify a new or empty repo."
        )
    return head


def _is_yesman_repo(head: Commit) -> bool:
    if head.file_sizes.get(CONFIG_FILE, MAX_CONFIG_BYTES) >= MAX_CONFIG_BYTES:
        return False
    content = head.download_file(CONFIG_FILE).read_bytes()
    try:
        return json.loads(content)["format"] == FORMAT
    except (ValueError, LookupError, TypeError):
        return False


def _plan_changes(upload: _Upload, repo_id: str, head: Commit | None) -> _Changes:
    repo_paths, vectors = (list(head.file_sizes), head.read_vectors()) if head else ([], {})
    # A vector that was published with a local path also has that path in its file name, so it is not replaced in place.
    renamed_files = [
        name
        for name, vector in vectors.items()
        if vector.fingerprint.matches(upload.vector.fingerprint) and _has_local_path(vector.model, upload.vector.model)
    ]
    removed = [path for name in renamed_files for path in (name, *_find_chart_paths(name, repo_paths))]
    repo_paths = [path for path in repo_paths if path not in removed]
    vectors = {name: vector for name, vector in vectors.items() if name not in renamed_files}
    file_name = _select_file_name(upload.vector, vectors, repo_paths)
    added = {file_name: upload.content}
    added |= {_get_chart_prefix(file_name) + name: path.read_bytes() for name, path in upload.charts.items()}
    is_refit = file_name in vectors and not _are_vectors_equal(vectors[file_name], upload.vector)
    removed += _find_chart_paths(file_name, repo_paths) if is_refit else []
    removed = [path for path in removed if path not in added]
    vectors = {
        name: vector if is_valid_repo_id(vector.model) else replace(vector, model=strip_directories(vector.model))
        for name, vector in vectors.items()
    }
    vectors[file_name] = upload.vector
    if len(vectors) > MAX_VECTORS_PER_REPO:
        raise InputError(f"{repo_id} already contains {MAX_VECTORS_PER_REPO} vectors, which is the limit.")
    final_paths = sorted({*repo_paths, *added} - {*removed})
    entries = [RepoEntry(name, vectors[name], _find_chart_paths(name, final_paths)) for name in sorted(vectors)]
    config = {"format": FORMAT, "vectors": {entry.file_name: entry.vector.model for entry in entries}}
    added[CARD_FILE] = render_model_card(repo_id, entries).encode()
    added[CONFIG_FILE] = f"{json.dumps(config, indent=2)}\n".encode()
    return _Changes(added, removed)


def _has_local_path(published_name: str, new_name: str) -> bool:
    if is_valid_repo_id(published_name):
        return published_name != new_name and _resolve_public_name(published_name) != published_name
    return strip_directories(published_name) != published_name


def _select_file_name(vector: Vector, repo_vectors: dict[str, Vector], repo_paths: list[str]) -> str:
    """Return the name of the repo's file for the same checkpoint, otherwise an unused name."""
    for name, repo_vector in repo_vectors.items():
        if repo_vector.fingerprint.matches(vector.fingerprint):
            return name
    stem = re.sub(r"[^\w./-]+|\.\.+", "_", vector.model, flags=re.ASCII)[:100].strip("./-") or "vector"
    used_names = {path.casefold() for path in repo_paths}  # the cache may be on a case-insensitive file system
    for name in map(get_vector_file_name, (stem, f"{stem}-{vector.fingerprint.name}")):
        if name.casefold() not in used_names:
            return name
    raise InputError(f"The repo has a file {name} that is not this checkpoint's vector. Remove or rename it.")


def _get_chart_prefix(file_name: str) -> str:
    return f"{CHARTS_DIRECTORY}/{file_name.removesuffix('.safetensors')}/"


def _find_chart_paths(file_name: str, repo_paths: list[str]) -> list[str]:
    return [path for path in repo_paths if path.startswith(_get_chart_prefix(file_name)) and path.endswith(".png")]


def _log_changes(changes: _Changes, head: Commit | None, log: Callable[[str], None]) -> None:
    for name, content in changes.added.items():
        log(f"  {'replace' if head and name in head.file_sizes else 'add':7} {name} ({len(content):,} bytes)")
    for name in changes.removed:
        log(f"  remove  {name} (a file of the replaced vector)")


def _create_repo(repo_id: str, public: bool) -> Commit:
    HfApi().create_repo(repo_id, private=not public)
    head = Commit.fetch(repo_id)
    if CONFIG_FILE in head.file_sizes:
        raise DownloadError(f"Could not publish to {repo_id}: the repo changed in the meantime: try again.")
    return head


def _commit_changes(changes: _Changes, head: Commit) -> str:
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationAdd(name, content) for name, content in changes.added.items()),
        *(CommitOperationDelete(name) for name in changes.removed),
    ]
    message = f"Publish {next(iter(changes.added))}"
    # The card lists the vectors of `head`, so `parent_commit` makes the Hub reject the commit after a concurrent push.
    return HfApi().create_commit(head.repo_id, operations, commit_message=message, parent_commit=head.sha).repo_url.url


def _write_dry_run(upload: _Upload, repo_id: str, directory: Path, log: Callable[[str], None]) -> None:
    try:
        with wrap_hub_errors(f"read {repo_id}"):
            head = _get_head_commit(repo_id)
            changes = _plan_changes(upload, repo_id, head)
    except DownloadError as error:
        log(f"{error} These are the files for an empty repo.")
        head, changes = None, _plan_changes(upload, repo_id, None)
    missing_files = {}
    for name, content in changes.added.items():
        target = directory / name
        if not (target.exists() or target.is_symlink()):
            missing_files[target] = content
        elif not target.is_file() or target.read_bytes() != content:
            raise InputError(f"{target} exists, and --dry-run overwrites nothing. Specify a new or empty directory.")
    log(f"Dry run: nothing is uploaded. The commit to {repo_id} would:")
    _log_changes(changes, head, log)
    for target, content in missing_files.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as file:
            file.write(content)
