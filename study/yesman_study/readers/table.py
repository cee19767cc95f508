"""Selects the parser for a file, by content where possible, because extensions are often wrong."""

import re
from pathlib import Path

from yesman_engine.errors import InputError
from yesman_study.readers.columns import ColumnSchema
from yesman_study.readers.decoding import decode_text
from yesman_study.readers.delimited import parse_delimited
from yesman_study.readers.json_text import parse_json
from yesman_study.readers.record import Record
from yesman_study.readers.source import FilePath, read_bytes
from yesman_study.readers.workbook import parse_workbook

ZIP_SIGNATURE = b"PK\x03\x04"
OLD_OFFICE_SIGNATURE = b"\xd0\xcf\x11\xe0"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')


def read_table(path: FilePath, columns: ColumnSchema, encoding: str | None) -> list[Record]:
    content, suffix = read_bytes(path), Path(path).suffix.lower()
    if content.startswith(OLD_OFFICE_SIGNATURE):
        raise InputError("it is an old .xls workbook, or one with a password. Save it as plain xlsx or as CSV.")
    if content.startswith(ZIP_SIGNATURE):
        return parse_workbook(content, path, columns)
    text = decode_text(content, path, encoding)
    if suffix in JSON_SUFFIXES or JSON_START.match(text):
        return parse_json(text, columns)
    return parse_delimited(text, columns, default_separator="\t" if suffix == ".tsv" else ",")
