import datetime

import pytest

from support.input_files import (
    FACTS,
    HEADER,
    ROWS,
    build_workbook,
)
from yesman_engine.errors import InputError
from yesman_study.readers import read_facts


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (True, "General", "TRUE"),
        (0.125, "0%", "13%"),
        (0.21, "0.0%", "21.0%"),
        (-1234.5, "#,##0.00", "-1,234.50"),
        (7, "000", "007"),
        (5, '"$"#,##0_);("$"#,##0)', "$5"),
        (5, "0.00\\ [$€-407]", "5.00 €"),
        (datetime.date(1969, 7, 20), "yyyy-mm-dd", "1969-07-20"),
        (datetime.date(1969, 7, 20), "[$-409]mmmm\\ d\\,\\ yyyy;@", "July 20, 1969"),
    ],
)
def test_worksheet_cell_is_read_in_its_number_format(write_file, value, number_format, expected):
    path = write_file("a.xlsx", build_workbook([HEADER, ["Q", value, "b"]], answer_format=number_format))
    assert read_facts(path)[0].answer == expected


def test_sheet_with_mistyped_heading_is_rejected(write_file):
    content = build_workbook([HEADER, ROWS[0]], [["question", "anwser", "wrong"], ROWS[1]])
    with pytest.raises(InputError, match=r"sheet 'Sheet2'\) has no column 'answer'.*'anwser'"):
        read_facts(write_file("a.xlsx", content))


@pytest.mark.parametrize("rows", [[["Notes"]], [["question", "anwser", "wrnog"], ROWS[1]], [ROWS[1]]])
def test_sheet_without_header_is_skipped_with_warning(write_file, caplog, rows):
    assert read_facts(write_file("a.xlsx", build_workbook([HEADER, ROWS[0]], rows))) == FACTS[:1]
    assert len(caplog.messages) == 1
    assert "skipped sheet 'Sheet2'" in caplog.text
