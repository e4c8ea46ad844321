import pytest

from tests.support.fake_cockpit import TOKEN


@pytest.fixture(autouse=True)
def token(isolated, monkeypatch):
    monkeypatch.setenv("COCKPIT_TOKEN", TOKEN)
