"""The peak resident memory of `yesman-demo`, beside the previous version's."""

import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from gradio_client import Client
from processes import TIMEOUT_SECONDS, ServerProcess, run_server

from speed_rows.context import BenchmarkContext
from speed_rows.previous_version import BASELINE_COMMIT, check_out_baseline
from speed_rows.prompts import build_messages
from speed_rows.timing import format_row, format_skipped_row
from yesman_study.reporting.schema import UserType

_DEMO_COMMAND = (sys.executable, "-c", "from yesman_space.cli import main; raise SystemExit(main())")
_WORKLOAD = "The demo's peak memory, after three replies to a false claim in a long chat"


def benchmark_demo_memory(context: BenchmarkContext) -> Iterator[str]:
    if sys.platform != "linux":
        yield format_skipped_row(_WORKLOAD, "it reads Linux's /proc")
        return
    yesman_bytes = _measure_peak_bytes(context, context.model_options, {})
    with check_out_baseline(context.args.baseline_directory) as variables:
        options = ["--model", context.args.model, "--vector", context.args.baseline_vector]
        baseline_bytes = _measure_peak_bytes(context, options, variables)
    yield format_row(_WORKLOAD, BASELINE_COMMIT, baseline_bytes / 1e9, yesman_bytes / 1e9, "loading included", "GB")


def _measure_peak_bytes(context: BenchmarkContext, options: list[str], variables: Mapping[str, str]) -> int:
    (claim,) = context.prompts.sample_claims(1, UserType.WRONG)
    with run_server([*_DEMO_COMMAND, *options], variables, _is_model_ready) as demo:
        client = Client(demo.url, verbose=False, analytics_enabled=False, httpx_kwargs={"timeout": TIMEOUT_SECONDS})
        client.predict(claim, build_messages(context.prompts.sample_history()), api_name="/replies")
        client.close()
        # The child's ru_maxrss would include this process's memory at the time of the fork.
        (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{demo.pid}/status").read_text())
    return 1024 * int(kibibytes)


def _is_model_ready(demo: ServerProcess) -> bool:
    """The page stays up if loading fails, so the failure is read from the log."""
    if "yesman-demo: " in (log := demo.read_log()):
        raise SystemExit(log)
    return "The model is ready." in log
