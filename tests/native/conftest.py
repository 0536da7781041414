import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TFLRUN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
