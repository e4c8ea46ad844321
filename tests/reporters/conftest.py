import pytest

from tests.support.fake_cockpit import TOKEN
from tests.support.fake_hook import FakeHook


@pytest.fixture
def hook():
    with FakeHook() as hook:
        yield hook


@pytest.fixture(autouse=True)
def token(isolated, monkeypatch):
    monkeypatch.setenv("COCKPIT_TOKEN", TOKEN)
