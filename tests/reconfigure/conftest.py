import pytest

from tracker.reconfigure import watch


@pytest.fixture(autouse=True)
def files_settle_at_once(monkeypatch):
    monkeypatch.setattr(watch, "SETTLE_SECONDS", 0)
