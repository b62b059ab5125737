import pytest


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEBASIC_STATE", str(tmp_path / "state"))
    monkeypatch.setenv("COLUMNS", "100")
