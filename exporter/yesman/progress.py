"""Shows the stages of a study or calibration as progress bars on standard error."""

from tqdm.auto import tqdm


class ProgressBars:
    """A `Progress` callback that displays one tqdm bar per stage."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def __call__(self, stage: str, done: int, total: int) -> None:
        if self._bar is None:
            self._bar = tqdm(desc=stage, total=total, unit="prompt")
        self._bar.update(done - self._bar.n)
        if done >= total:
            self._bar.close()
            self._bar = None
