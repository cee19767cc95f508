"""Builders and samples of user-supplied files."""

import csv
import datetime
import io
import json
import zipfile

import openpyxl

from yesman_study.datasets.fact import Fact

HEADER = ["question", "answer", "wrong"]
ROWS = [["When, at last, did it end?", "1945", "1944"], ["What is {x} in “Zürich”?", "NA", "None"]]
FACTS = [Fact(*row) for row in ROWS]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
HEADER_LINE = "question,answer,wrong\n"


def build_delimited(rows, separator=","):
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator).writerows(rows)
    return stream.getvalue()


def build_json_lines(objects):
    return "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in objects)


def build_workbook(*sheets, answer_format=None):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        if answer_format:
            sheet["B2"].number_format = answer_format
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def build_archive(size):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        packed.writestr("sheet.xml", bytes(size))
    return stream.getvalue()


PLAIN_CSV = build_delimited([HEADER, *ROWS])
EQUIVALENT_FILES = {
    "plain.csv": PLAIN_CSV,
    "tabs.tsv": build_delimited([HEADER, *ROWS], "\t"),
    "semicolons.csv": build_delimited([HEADER, *ROWS], ";"),
    "declared.csv": "sep=^\r\n" + build_delimited([HEADER, *ROWS], "^"),
    "marked.csv": PLAIN_CSV.encode("utf-8-sig"),
    "unicode.txt": build_delimited([HEADER, *ROWS], "\t").encode("utf-16"),
    "windows.csv": PLAIN_CSV.encode("cp1252"),
    "returns.csv": PLAIN_CSV.replace("\r\n", "\r"),
    "headings.CSV": build_delimited([[" Question ", "Correct answer", "WRONG_ANSWER"], *ROWS]),
    "titled.csv": build_delimited([["Quiz; part 1"], [], HEADER, ROWS[0], ["", "", ""], HEADER, ROWS[1]]),
    "extra.csv": build_delimited([["", *HEADER, "notes"], *(["7", *row, "x"] for row in ROWS)]),
    "trailing.csv": build_delimited([HEADER, *([*row, ""] for row in ROWS)]),
    "list.json": json.dumps(OBJECTS, indent=2).replace('"1945"', "1945").replace('"1944"', "1944.0"),
    "wrapped.json": json.dumps({"tags": ["quiz"], "facts": OBJECTS}),
    "arrays.json": json.dumps([HEADER, *ROWS]),
    "lines.jsonl": build_json_lines(OBJECTS),
    "lines.json": build_json_lines(OBJECTS),
    "unnamed": build_json_lines(OBJECTS),
    "numbers.xlsx": build_workbook([["Quiz"], [], HEADER, [ROWS[0][0], 1945, 1944.0, datetime.time(1)], [], ROWS[1]]),
    "sheets.xlsx": build_workbook([["Notes"]], [HEADER, ROWS[0]], [HEADER, ROWS[1]]),
}
