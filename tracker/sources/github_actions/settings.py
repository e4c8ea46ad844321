"""This module defines the settings of the `github-actions` source."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from tracker.clients.github import REPOSITORY
from tracker.clients.github_access import Access
from tracker.sources.runners.settings import HostPath, Profile, RunnerSettings


def _check_repository(name: str) -> str:
    if not re.fullmatch(REPOSITORY, name, re.ASCII):
        raise ValueError(f"{name!r} must be OWNER/NAME")
    return name


class GitHubActionsSettings(Access, RunnerSettings[Profile]):
    repositories: tuple[Annotated[str, AfterValidator(_check_repository)], ...] = Field(
        min_length=1
    )
    runner_dir: HostPath
    requests_per_minute: int = Field(600, ge=30)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for setting in ("repositories", "profiles"):
            names = [name.lower() for name in getattr(self, setting)]
            if twice := next((name for name in names if names.count(name) > 1), None):
                raise ValueError(f"{setting} has {twice} twice, since GitHub ignores case")
        return self
