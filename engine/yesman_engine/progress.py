"""The callback through which long computations report progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # stage, completed count, total count
