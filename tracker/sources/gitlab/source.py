"""The `gitlab` source."""

from tracker.sources.gitlab.service import GitLabService
from tracker.sources.gitlab.settings import GitLabSettings
from tracker.sources.runners.source import RunnerSource


class GitLab(RunnerSource[GitLabSettings]):
    Settings = GitLabSettings

    def build_service(self) -> GitLabService:
        return GitLabService(self.settings, self.cluster.host, self.now)
