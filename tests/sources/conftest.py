import pytest

from tests.support.fake_buildkite import AGENT_TOKEN, API_TOKEN, FakeBuildkite


@pytest.fixture
def ci(rig, monkeypatch):
    monkeypatch.setenv("BK_API", API_TOKEN)
    monkeypatch.setenv("BK_AGENT", AGENT_TOKEN)
    with FakeBuildkite(lambda: rig.now) as fake:
        fake.configure = lambda **more: rig.reconfigure(
            **fake.settings(**{"agent_token_env": "BK_AGENT", "workdir": rig.site.folder} | more)
        )
        fake.configure()
        yield fake
