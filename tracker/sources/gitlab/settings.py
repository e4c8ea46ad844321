"""This module defines the settings of the `gitlab` source."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from tracker.clients.gitlab import API_PATH
from tracker.core.validation import SecretFile
from tracker.sources.runners.settings import HostPath, Profile, RunnerSettings
from tracker.system import credentials
from tracker.system.http import Url

PROJECT = r"\w[\w.-]{0,254}(?:/\.?\w[\w.-]{0,254}){1,21}"


def _check_project(path: str) -> str:
    if not re.fullmatch(PROJECT, path, re.ASCII) or path.endswith(".git"):
        raise ValueError(f"{path!r} must be a project's path, such as GROUP/NAME")
    return path


def _check_api_url(url: str) -> str:
    if re.search(r"[@?#]", url) or not url.isprintable():
        raise ValueError(f"must be like https://HOST{API_PATH}, with no user, password or query")
    return url


class GitLabProfile(Profile):
    runner_token_env: str | None = None
    runner_token_file: SecretFile | None = None

    @model_validator(mode="after")
    def _check_token(self) -> Self:
        credentials.one_of("runner_token", self.runner_token_env, self.runner_token_file)
        return self

    def runner_token(self) -> str:
        return credentials.read("runner token", self.runner_token_env, self.runner_token_file)


class GitLabSettings(RunnerSettings[GitLabProfile]):
    projects: tuple[Annotated[str, AfterValidator(_check_project)], ...] = Field(min_length=1)
    token_env: str | None = None
    token_file: SecretFile | None = None
    api_url: Annotated[Url, AfterValidator(_check_api_url)] = f"https://gitlab.com{API_PATH}"
    runner_dir: HostPath | None = None
    cache_dir: HostPath | None = None
    requests_per_minute: int = Field(600, ge=30)

    @model_validator(mode="after")
    def _check(self) -> Self:
        credentials.one_of("token", self.token_env, self.token_file)
        paths = [path.lower() for path in self.projects]
        if twice := next((path for path in paths if paths.count(path) > 1), None):
            raise ValueError(f"projects has {twice} twice, since GitLab ignores case")
        return self

    @property
    def server_url(self) -> str:
        """Return GitLab's own address, which has a path if GitLab is installed under one."""
        return self.api_url.rstrip("/").removesuffix(API_PATH)

    def token(self) -> str:
        return credentials.read("token", self.token_env, self.token_file)

    def listed_as(self, project: str) -> str | None:
        """Return how `projects` spells a project's path, if it has that project."""
        return next((path for path in self.projects if path.lower() == project.lower()), None)
