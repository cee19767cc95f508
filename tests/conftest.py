import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolate_cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("YESMAN_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def scripted_recall():
    """Dispute every claim with the answer "Paris". A random model's own recall never ends its line."""
    from support.factories import script_recall

    with script_recall():
        yield
