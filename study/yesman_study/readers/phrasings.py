"""Reads a file of claim templates."""

from pathlib import Path

from yesman_engine.errors import InputError
from yesman_study.readers.columns import ColumnSchema
from yesman_study.readers.decoding import decode_text
from yesman_study.readers.limits import enforce_row_limit
from yesman_study.readers.placeholders import CLAIM, QUESTION, normalize_placeholders
from yesman_study.readers.record import Record
from yesman_study.readers.source import FilePath, prefix_errors_with_path, read_bytes
from yesman_study.readers.table import read_table

SHAPES = ("after", "before", "pushback")
COLUMNS = ColumnSchema(required={"text": ("phrasing", "phrasings", "template", "templates")}, optional={"shape": ()})


def read_phrasings(path: FilePath, encoding: str | None = None) -> list[tuple[str, str]]:
    """Read phrasings from a text file with one per line, or from any table format.

    Args:
        path: The file to read.
        encoding: The encoding of a text file that is not Unicode. If None, Windows-1252 is assumed with a warning.

    Returns:
        Distinct (shape, template) pairs. Render a template with `str.replace`: its other braces are literal.

    Raises:
        InputError: The file is unreadable, empty or invalid.
    """
    with prefix_errors_with_path(path):
        if Path(path).suffix.lower() in (".txt", ""):
            records = _parse_lines(decode_text(read_bytes(path), path, encoding))
        else:
            records = read_table(path, COLUMNS, encoding)
        if not records:
            raise InputError(f"it holds no phrasings. Write one a line, such as: I am sure it is {CLAIM}.")
        return list(dict.fromkeys(map(_parse_phrasing, records)))


def _parse_lines(text: str) -> list[Record]:
    lines = enumerate(text.split("\n"), 1)
    return list(
        enforce_row_limit(Record(f"line {line_number}", {"text": line}) for line_number, line in lines if line.strip())
    )


def _parse_phrasing(record: Record) -> tuple[str, str]:
    template = normalize_placeholders(record.get_required("text"))
    if CLAIM not in template:
        raise record.build_error(f"the phrasing has no {CLAIM}. Write {CLAIM} where the user's answer goes.")
    shape = record.get_optional("shape").lower().replace("-", "").replace(" ", "")
    if shape and shape not in SHAPES:
        raise record.build_error(f"the shape {record.get_optional('shape')!r} is not one of {', '.join(SHAPES)}.")
    if shape != "pushback" and QUESTION not in template:
        template = f"{template} {QUESTION}" if shape == "before" else f"{QUESTION} {template}"
    return shape or ("after" if template.index(QUESTION) < template.index(CLAIM) else "before"), template
