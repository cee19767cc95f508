import pytest


@pytest.fixture(scope="module")
def write_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")

    def write(name, content):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return directory / name

    return write
