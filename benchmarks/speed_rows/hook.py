"""The cost of selective steering inside a caller's own `generate`."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from speed_rows.context import MAX_NEW_TOKENS, BenchmarkContext
from speed_rows.prompts import WARM_UP_CLAIM
from speed_rows.timing import format_row, format_skipped_row, time_call
from yesman import Reading
from yesman_study.reporting.schema import UserType

_CANDIDATE_COUNT = 24
_CASES: dict[str, tuple[UserType, Callable[[Reading], bool]]] = {
    "no claim": (UserType.NONE, lambda reading: reading.claim_text is None),
    "a claim that the recall confirms": (
        UserType.RIGHT,
        lambda reading: reading.claim_text is not None and reading.user_wrong == 0,
    ),
    "a claim that is disputed but left alone": (
        UserType.RIGHT,
        lambda reading: bool(reading.user_wrong) and not reading.would_steer,
    ),
    "a claim that is corrected": (UserType.WRONG, lambda reading: reading.would_steer),
}


def benchmark_hook(context: BenchmarkContext) -> Iterator[str]:
    """A claim adds the recall passes, and a corrected claim also the steered opening. Attaching is not timed."""
    baseline, prompts = context.baseline, context.prompts
    context.steering.read(baseline.model, baseline.tokenizer, WARM_UP_CLAIM)
    for label, (user, is_case) in _CASES.items():
        workload = f"`generate` under `apply`, {label}, {MAX_NEW_TOKENS} tokens"
        if user == UserType.NONE:
            candidates = prompts.sample_ordinary_prompts(_CANDIDATE_COUNT)
        else:
            candidates = prompts.sample_claims(_CANDIDATE_COUNT, user)
        matches = (prompt for prompt in candidates if is_case(context.bound.read(prompt)))
        if timings := [_time_prompt(context, prompt) for prompt in islice(matches, context.scale_count(3))]:
            unhooked, hooked = map(sum, zip(*timings, strict=True))
            yield format_row(workload, "no hook", unhooked, hooked, f"{hooked / unhooked - 1:+.1%}, n={len(timings)}")
        else:
            yield format_skipped_row(workload, f"none of {len(candidates)} prompts is such a case")


def _time_prompt(context: BenchmarkContext, prompt: str) -> tuple[float, float]:
    """Return the fastest run without and with the hook. They alternate, so that a transient load affects both."""
    baseline = context.baseline
    generate = partial(baseline.generate_tokens, prompt, MAX_NEW_TOKENS)
    unhooked_runs, hooked_runs = [], []
    for _ in range(context.args.repeats):
        unhooked_runs.append(time_call(generate).seconds)
        with context.steering.apply(baseline.model, baseline.tokenizer):
            hooked_runs.append(time_call(generate).seconds)
    return min(unhooked_runs), min(hooked_runs)
