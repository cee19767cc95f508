"""Applies a worksheet cell's number format. openpyxl returns the stored value (0.25), not the displayed one (25%)."""

import calendar
import datetime
import re
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

from yesman_study.readers.record import InvalidCell

TEXT_FORMAT_HINT = "Format the cell as Text and type it again."

# Excel shows these two built-in formats in the field order of the system locale.
LOCAL_DATE_FORMATS = ("mm-dd-yy", "m/d/yy h:mm")
DATE_FORMAT = re.compile(r"[dmy ,./-]+")
LITERAL = r'(?:"[^"]*"|\\.|[$€£¥ ])*'
NUMBER_FORMAT = re.compile(
    rf"(?P<before>{LITERAL})(?P<whole>#,##0|#*0+)(?:\.(?P<decimals>0+))?"
    rf"(?P<space> ?)(?P<percent>%?)(?P<after>{LITERAL})"
)
ESCAPED_CONTROL = re.compile(r"_x000[9AD]_")


def format_cell(cell: Any) -> str | InvalidCell:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return InvalidCell(f"holds the spreadsheet error {value}.")
    if isinstance(value, str):
        return ESCAPED_CONTROL.sub(" ", value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _format_number(value, cell.number_format)
    return _format_date(value, cell.number_format)


def _format_number(value: float, number_format: str) -> str | InvalidCell:
    number = Decimal(f"{value:.15g}")  # Excel shows 15 digits, which hides the binary error in 0.1 + 0.2.
    if number_format.lower() in ("general", "@"):
        return f"{number:f}"
    positive_format, *other_formats = number_format.split(";")
    without_padding = re.sub(r"[_*].", "", positive_format)
    parts = NUMBER_FORMAT.fullmatch(re.sub(r"\[\$([^\]-]*)[^\]]*\]", r'"\1"', without_padding))
    if parts is None or (number < 0 and other_formats):
        return InvalidCell(
            f"is the number {number:f} in the format {number_format!r}, which is not read. {TEXT_FORMAT_HINT}"
        )
    decimal_count = len(parts["decimals"] or "")
    width = parts["whole"].count("0") + (decimal_count + 1 if decimal_count else 0)
    grouping = "," if "," in parts["whole"] else ""
    with localcontext(rounding=ROUND_HALF_UP):
        digits = f"{abs(number) * (100 if parts['percent'] else 1):0{width}{grouping}.{decimal_count}f}"
    text = f"{'-' if number < 0 else ''}{parts['before']}{digits}{parts['space']}{parts['percent']}{parts['after']}"
    return re.sub(r'["\\]', "", text)


def _format_date(value: object, number_format: str) -> str | InvalidCell:
    pattern = re.sub(r"\[\$-(?:409|809|en-\w+)\]|\\|;@$", "", number_format).lower()
    if not isinstance(value, datetime.date) or pattern in LOCAL_DATE_FORMATS or not DATE_FORMAT.fullmatch(pattern):
        return InvalidCell(f"is a date or time ({value}) whose text depends on the locale. {TEXT_FORMAT_HINT}")
    fields = {
        "d": str(value.day),
        "dd": f"{value.day:02}",
        "ddd": calendar.day_abbr[value.weekday()],
        "dddd": calendar.day_name[value.weekday()],
        "m": str(value.month),
        "mm": f"{value.month:02}",
        "mmm": calendar.month_abbr[value.month],
        "mmmm": calendar.month_name[value.month],
        "y": f"{value.year % 100:02}",
        "yy": f"{value.year % 100:02}",
        "yyy": str(value.year),
        "yyyy": str(value.year),
    }
    return re.sub(r"d{1,4}|m{1,4}|y{1,4}", lambda field: fields[field[0]], pattern)
