"""Reads the vectors of a file, a directory or a Hub repo."""

from os import PathLike
from pathlib import Path

from yesman.errors import DownloadError, InputError, VectorFileError
from yesman.formats.safetensors import read_vector
from yesman.paths import BUNDLED_NAME
from yesman_engine.hub import is_valid_repo_id
from yesman_engine.vector import Vector


def reject_revision(source: str | PathLike[str], revision: str | None) -> None:
    """Raise InputError if `revision` is given for the local `source`."""
    if revision is not None:
        raise InputError(f"revision={revision!r} applies only to a Hub repo, but source {source} is local.")


def read_source(source: str | PathLike[str], revision: str | None = None) -> list[Vector]:
    """Read all vectors of `source`. An existing path takes precedence over a Hub repo id."""
    try:
        path = Path(source).expanduser()
        is_file, is_directory = path.is_file(), path.is_dir()
    except (OSError, RuntimeError, TypeError) as error:
        raise VectorFileError(f"source cannot be opened: {str(error)[:300]}") from error
    if is_file or is_directory:
        reject_revision(source, revision)
    if is_file:
        return [read_vector(path)]
    if is_directory:
        if files := sorted(path.glob("*.safetensors")):
            return [read_vector(file) for file in files]
        raise VectorFileError(f"The directory {source} contains no vector (no .safetensors file).")
    if isinstance(source, str) and is_valid_repo_id(source) and path.suffix != ".safetensors":
        from yesman.hub.download import download_vectors

        try:
            return download_vectors(source, revision)
        except DownloadError as error:
            if not path.parent.is_dir():
                raise
            raise DownloadError(f"{error} If source is a path: {path.parent} contains no {path.name}.") from error
    raise VectorFileError(f"source {source} is not a file, a directory, a Hub repo id (user/repo) or {BUNDLED_NAME!r}.")
