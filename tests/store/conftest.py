import pytest

from tracker import config
from tracker.store import schema


@pytest.fixture
def database(database_setting, monkeypatch):
    monkeypatch.setenv("TRACKER_DATABASE", database_setting)
    database = schema.open_current(config.load())
    yield database
    database.close()
