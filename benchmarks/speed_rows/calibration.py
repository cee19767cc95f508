"""First-use calibration on a caller's own model, beside the previous version's."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory

from speed_rows.context import BenchmarkContext
from speed_rows.previous_version import BASELINE_COMMIT, check_out_baseline, run_worker
from speed_rows.timing import format_row


def benchmark_calibration(context: BenchmarkContext) -> Iterator[str]:
    """Each version runs once, with an empty cache directory of its own."""
    options = {"model_name": context.args.model, "dtype": context.baseline_precision, "device": str(context.device)}
    with check_out_baseline(context.args.baseline_directory) as variables, TemporaryDirectory() as cache_directory:
        current = run_worker({"YESMAN_CACHE": cache_directory}, "time_calibration", **options)
        baseline = run_worker(variables, "time_calibration", **options)
    note = f"baseline: {baseline['outcome']}; yesman: {current['outcome']}"
    yield format_row(
        "Calibration on a caller's own model", BASELINE_COMMIT, baseline["seconds"], current["seconds"], note
    )
