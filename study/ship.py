"""Installs finished studies as the bundled results and vector of their model. `make ship` calls it."""

import argparse
import shutil
from pathlib import Path

from yesman.paths import BUNDLED_VECTORS_DIRECTORY, get_vector_file_name
from yesman_study.reporting.charts import MODEL_CHART_FILE, render_model_chart
from yesman_study.reporting.model_table import render_model_table
from yesman_study.reporting.results_io import BATCH_CACHE_DIRECTORY, VECTOR_FILE, find_result_directories, read_summary
from yesman_study.reporting.schema import ProtocolName

BUNDLED_RESULTS_DIRECTORY = Path(__file__).parent / "results"
MODEL_TABLE_FILE = "models.md"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains the directories published/, full/ or calibration/")
    for directory in find_result_directories(parser.parse_args().directory):
        summary = read_summary(directory)
        model, provenance = summary.model, summary.provenance
        if provenance.own_facts or provenance.own_phrasings:
            raise SystemExit(f"{directory} was run on your own facts or phrasings, which must not ship.")
        target = BUNDLED_RESULTS_DIRECTORY / model.rpartition("/")[2] / provenance.protocol
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(directory, target, ignore=shutil.ignore_patterns(BATCH_CACHE_DIRECTORY, VECTOR_FILE))
        print(f"Installed {target}")
        if provenance.protocol != ProtocolName.PUBLISHED:
            if summary.problem is not None:
                raise SystemExit(f"There is no vector to ship: {summary.problem}.")
            BUNDLED_VECTORS_DIRECTORY.mkdir(exist_ok=True)
            vector_path = shutil.copyfile(
                directory / VECTOR_FILE, BUNDLED_VECTORS_DIRECTORY / get_vector_file_name(model)
            )
            print(f"Installed {vector_path}")
    _write_model_comparison()


def _write_model_comparison() -> None:
    """Write the table and the chart that compare all bundled models."""
    summaries = list(map(read_summary, find_result_directories(BUNDLED_RESULTS_DIRECTORY)))
    outputs = {
        MODEL_TABLE_FILE: render_model_table(summaries).encode(),
        MODEL_CHART_FILE: render_model_chart(summaries),
    }
    for file_name, content in outputs.items():
        if content:
            (BUNDLED_RESULTS_DIRECTORY / file_name).write_bytes(content)
            print(f"Wrote {BUNDLED_RESULTS_DIRECTORY / file_name}")


if __name__ == "__main__":
    main()
