"""Input size limits. Each is far above what a study can use, and rejects a wrong file early."""

from collections.abc import Iterable, Iterator

from yesman_engine.errors import InputError

MAX_FILE_BYTES = 20_000_000
MAX_UNPACKED_BYTES = 100_000_000
MAX_ROWS = 100_000
MAX_CELL_CHARACTERS = 10_000
MAX_TITLE_ROWS = 50


def enforce_row_limit[Item](rows: Iterable[Item]) -> Iterator[Item]:
    for count, row in enumerate(rows, 1):
        if count > MAX_ROWS:
            raise InputError(f"it has more than the limit of {MAX_ROWS:,} rows. Split it.")
        yield row
