import pytest

from tests.gpu import stand_in


@pytest.fixture
def opened(monkeypatch, tmp_path):
    """The sessions of stand-ins for GPUs, in the order of opening. The compile cache is empty."""
    monkeypatch.setenv("JITSERVE_CACHE_DIR", str(tmp_path / "cache"))
    return stand_in.install(monkeypatch)
