import json
from pathlib import Path

import pytest

from yesman_engine.errors import InputError
from yesman_study.reporting.results_io import (
    REPLIES_FILE,
    SUMMARY_FILE,
    find_bundled_results,
    read_replies,
    read_summary,
    write_results,
)

DIRECTORIES = [*find_bundled_results(), Path(__file__).parents[2] / "fixtures" / "results-v1"]


@pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda directory: directory.name)
def test_stored_results_round_trip_without_loss(directory, tmp_path):
    write_results(tmp_path, read_summary(directory), read_replies(directory))
    assert json.loads((tmp_path / SUMMARY_FILE).read_bytes()) == json.loads((directory / SUMMARY_FILE).read_bytes())
    assert (tmp_path / REPLIES_FILE).read_bytes() == (directory / REPLIES_FILE).read_bytes()


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [("[]", "not the summary"), ('{"format_version": 1}', "not the summary"), ('{"format_version": 99}', "Upgrade")],
)
def test_read_summary_rejects_invalid_content(content, expected_message, tmp_path):
    (tmp_path / SUMMARY_FILE).write_text(content)
    with pytest.raises(InputError, match=expected_message):
        read_summary(tmp_path)
