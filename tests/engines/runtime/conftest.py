import pytest


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty compile cache."""
    monkeypatch.setenv("JITSERVE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
