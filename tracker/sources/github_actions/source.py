"""The `github-actions` source."""

from tracker.sources.github_actions.service import GitHubService
from tracker.sources.github_actions.settings import GitHubActionsSettings
from tracker.sources.runners.source import RunnerSource


class GitHubActions(RunnerSource[GitHubActionsSettings]):
    Settings = GitHubActionsSettings

    def build_service(self) -> GitHubService:
        return GitHubService(self.settings, self.cluster.host, self.now)
