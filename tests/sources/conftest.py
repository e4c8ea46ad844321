import pytest

from tests.support import fake_gitlab
from tests.support.fake_actions import FakeActions
from tests.support.fake_buildkite import AGENT_TOKEN, API_TOKEN, FakeBuildkite
from tests.support.fake_github import TOKEN
from tests.support.runner_nodes import GitHubNodes, GitLabNodes, install_github_runner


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


@pytest.fixture
def gh(rig, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    with FakeActions(lambda: rig.now) as fake:
        fake.runner_dir = install_github_runner(rig.site.folder / "actions-runner")
        fake.configure = lambda **more: rig.reconfigure(
            **fake.settings(**{"runner_dir": fake.runner_dir} | more)
        )
        fake.configure()
        yield fake


@pytest.fixture
def gl(rig, monkeypatch):
    for name, token in fake_gitlab.VARIABLES.items():
        monkeypatch.setenv(name, token)
    with fake_gitlab.FakeGitLab(lambda: rig.now) as fake:
        fake.runner_dir = fake_gitlab.install_runner(rig.site.folder / "gitlab-runner")
        fake.configure = lambda **more: rig.reconfigure(**fake.settings(fake.runner_dir, **more))
        fake.configure()
        fake.nodes = GitLabNodes(rig, fake)
        yield fake


@pytest.fixture
def nodes(rig, gh):
    return GitHubNodes(rig, gh)
