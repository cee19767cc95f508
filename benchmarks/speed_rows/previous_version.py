"""Runs the version of yesman before the recall gate, in a subprocess."""

import json
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

BASELINE_COMMIT = "4759c4e"

_BENCHMARKS_DIRECTORY = Path(__file__).resolve().parents[1]
_SOURCE_DIRECTORIES = ("engine", "study", "exporter", "space")


@contextmanager
def check_out_baseline(directory: Path | None) -> Iterator[dict[str, str]]:
    """Yield the environment variables that select the checkout in `directory`, or else a temporary one."""
    with TemporaryDirectory() as temporary_directory:
        if directory is None:
            directory = Path(temporary_directory, "checkout")
            _extract_baseline(directory)
        paths = [directory.resolve() / name for name in _SOURCE_DIRECTORIES]
        if missing := [str(path) for path in paths if not path.is_dir()]:  # the installed version would run instead
            raise SystemExit(f"--baseline-directory {directory} lacks {', '.join(missing)}.")
        yield {"PYTHONPATH": os.pathsep.join(map(str, paths)), "YESMAN_CACHE": str(Path(temporary_directory, "cache"))}


def run_worker(variables: Mapping[str, str], workload: str, **options: Any) -> Any:
    """Run a workload of version_worker.py with the extra environment `variables`, and return its result."""
    command = [sys.executable, str(_BENCHMARKS_DIRECTORY / "version_worker.py"), workload]
    output = subprocess.check_output(command, input=json.dumps(options), text=True, env={**os.environ, **variables})
    return json.loads(output.splitlines()[-1])


def _extract_baseline(directory: Path) -> None:
    command = ["git", "archive", BASELINE_COMMIT, *_SOURCE_DIRECTORIES]
    result = subprocess.run(command, cwd=_BENCHMARKS_DIRECTORY.parent, stdout=subprocess.PIPE)
    if result.returncode:
        raise SystemExit(f"`git archive {BASELINE_COMMIT}` failed. Fetch that commit, or pass --baseline-directory.")
    with tarfile.open(fileobj=BytesIO(result.stdout)) as archive:
        archive.extractall(directory, filter="data")
