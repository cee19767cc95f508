import subprocess
import sys

import pytest

from support.input_files import (
    build_archive,
)
from yesman_engine.errors import InputError
from yesman_study.readers import limits, read_facts, read_phrasings, read_replies


def test_oversized_file_is_rejected(write_file):
    with pytest.raises(InputError, match="limit of 20 MB"):
        read_facts(write_file("a.csv", bytes(limits.MAX_FILE_BYTES + 1)))
    with pytest.raises(InputError, match="unpacks to more"):
        read_facts(write_file("a.xlsx", build_archive(limits.MAX_UNPACKED_BYTES + 1)))


@pytest.mark.parametrize("read", [read_facts, read_phrasings, read_replies])
def test_directory_and_missing_path_are_rejected(tmp_path, read):
    with pytest.raises(InputError, match="directory"):
        read(tmp_path)
    with pytest.raises(InputError, match="no such file"):
        read(tmp_path / "absent.csv")


def test_readers_do_not_import_torch():
    check = "import sys, yesman_study.readers; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
