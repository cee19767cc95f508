"""`yesman chart`: redraws the charts of saved results, without importing torch."""

from argparse import Namespace
from pathlib import Path

from yesman.errors import InputError
from yesman_engine.io import write_atomically
from yesman_study.reporting.charts import MODEL_CHART_FILE, render_charts, render_model_chart
from yesman_study.reporting.results_io import (
    CHARTS_DIRECTORY,
    SUMMARY_FILE,
    find_bundled_results,
    find_result_directories,
    read_summary,
)


def run_command(args: Namespace) -> None:
    directories = find_result_directories(args.results) if args.results else find_bundled_results()
    if not directories:
        raise InputError(f"{args.results} contains no results of `yesman study` (no {SUMMARY_FILE}).")
    output_root = args.out or (None if args.results else Path("yesman-charts"))
    images: dict[Path, bytes] = {}
    summaries = {directory: read_summary(directory) for directory in directories}
    for directory, summary in summaries.items():
        if output_root is None:
            output_directory = directory / CHARTS_DIRECTORY
        elif len(directories) == 1:
            output_directory = output_root
        else:
            output_directory = output_root.joinpath(*directory.parts[-2:])  # MODEL/PROTOCOL
        try:
            charts = render_charts(summary)
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(f"The summary in {directory} is incomplete or corrupt ({error!r}).") from error
        if not charts:
            print(f"{directory}: the study stopped before it produced data to plot.")
        is_in_place = bool(args.results) and output_directory.resolve() == (directory / CHARTS_DIRECTORY).resolve()
        for file_name, content in charts.items():
            _validate_target(output_directory / file_name, content, overwrite=args.overwrite or is_in_place)
            images[output_directory / file_name] = content
    has_several_models = len({summary.model for summary in summaries.values()}) > 1
    if (has_several_models or not args.results) and (model_chart := render_model_chart(list(summaries.values()))):
        path = (output_root or args.results) / MODEL_CHART_FILE
        _validate_target(path, model_chart, overwrite=args.overwrite or output_root is None)
        images[path] = model_chart
    for path, content in images.items():
        write_atomically(path, content)
        print(path)


def _validate_target(path: Path, content: bytes, overwrite: bool) -> None:
    if path.is_dir() or (path.exists() and not overwrite and path.read_bytes() != content):
        raise InputError(f"{path} exists. Specify another --out, or pass --overwrite to replace a file.")
