"""Builds the files of a Space, which needs neither this project's wheel nor a calibration."""

import json
from importlib import resources
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from yesman.errors import InputError
from yesman.paths import BUNDLED_NAME, BUNDLED_VECTORS_DIRECTORY, get_vector_file_name
from yesman_space.deploy import space_files
from yesman_study.reporting.results_io import (
    CHARTS_DIRECTORY,
    REPLIES_FILE,
    SUMMARY_FILE,
    VECTOR_FILE,
    find_bundled_results,
)

PACKAGES = ("yesman_engine", "yesman_study", "yesman", "yesman_space")
SOURCE_SUFFIXES = (".py", ".css", ".js", ".json", ".jsonl", ".tsv", ".md")
Bundle = dict[str, bytes]  # file contents by path in the Space's repo


class Deployment(NamedTuple):
    """What a Space runs. `revision` is the model's Hub commit that the vector matches, or None for a directory."""

    model_name: str
    revision: str | None
    dtype: str
    serialized_vector: bytes


def prepare_deployment(model_name: str, vector_source: str, device: str, dtype: str) -> Deployment:
    """Select the vector and the model revision to deploy.

    A Hub model's bundled vector that needs no migration and names its revision is read without loading the weights.
    Any other vector is checked against the weights, or calibrated now.

    Args:
        model_name: A Hub id, or a local directory for a dry run.
        vector_source: The `source` argument of `load_steering`.
        device: The device to load the weights on, if they are needed.
        dtype: The `dtype` argument of `load_model`, here and on the Space.

    Returns:
        The deployment.

    Raises:
        YesmanError: If the model cannot be loaded or calibrated, or the vector belongs to other weights.
    """
    from yesman import load_model, load_steering
    from yesman.formats.safetensors import read_vector, serialize_vector
    from yesman_engine.model.loading import get_loaded_revision

    bundled_path = BUNDLED_VECTORS_DIRECTORY / get_vector_file_name(model_name)
    if vector_source == BUNDLED_NAME and not Path(model_name).exists() and bundled_path.is_file():
        vector = read_vector(bundled_path)
        if vector.retired_gate is None and (revision := vector.provenance.get("revision")):
            return Deployment(model_name, revision, dtype, bundled_path.read_bytes())
    vector = load_steering(vector_source).calibrate(*load_model(model_name, device, dtype, draft=False))
    return Deployment(model_name, get_loaded_revision(model_name), dtype, serialize_vector(vector))


def build_bundle(deployment: Deployment) -> Bundle:
    """Collect every file of the Space.

    The model's revision and the transformers version are pinned: either can change the rendered chat template, and
    with it the fingerprint that the vector must match.

    Args:
        deployment: The result of `prepare_deployment`.

    Returns:
        The file contents by path in the Space's repo.
    """
    model_name, revision, dtype, serialized_vector = deployment
    is_local = Path(model_name).exists()
    settings = {
        "model": str(Path(model_name).resolve()) if is_local else model_name,
        "revision": revision,
        "dtype": dtype,
    }
    text_files = {
        space_files.APP_FILE: space_files.read_entry_point(),
        "README.md": space_files.render_readme(None if is_local else model_name),
        "requirements.txt": space_files.render_requirements(version("transformers")),
        space_files.SETTINGS_FILE: json.dumps(settings) + "\n",
        # The packages look up their own version, and pip does not install them on a Space.
        "yesman_direction.dist-info/METADATA": f"Name: yesman-direction\nVersion: {version('yesman-direction')}\n",
    }
    files = {name: text.encode() for name, text in text_files.items()} | {VECTOR_FILE: serialized_vector}
    return files | _read_package_sources() | _read_bundled_results()


def _read_package_sources() -> Bundle:
    files = {}
    for package in PACKAGES:
        package_directory = Path(str(resources.files(package)))
        for path in sorted(package_directory.rglob("*")):
            relative_path = path.relative_to(package_directory)
            if path.suffix in SOURCE_SUFFIXES and relative_path.parts[0] != "results":
                files[f"{package}/{relative_path.as_posix()}"] = path.read_bytes()
    return files


def _read_bundled_results() -> Bundle:
    files = {}
    for directory in find_bundled_results():
        chart_paths = sorted((directory / CHARTS_DIRECTORY).glob("*.png"))
        for path in (directory / SUMMARY_FILE, directory / REPLIES_FILE, *chart_paths):
            files[f"yesman_study/results/{path.relative_to(directory.parents[1]).as_posix()}"] = path.read_bytes()
    return files


def validate_output_directory(output_directory: Path) -> None:
    """Raise InputError unless `output_directory` is missing or empty."""
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise InputError(f"--dry-run {output_directory} exists and is not an empty directory.")


def write_bundle(files: Bundle, output_directory: Path) -> None:
    """Write `files` under `output_directory`, creating directories as needed."""
    for name, content in files.items():
        path = output_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
