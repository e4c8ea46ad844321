"""This module finds the links from a job to its build, its CI job and its pull request."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from tracker.clients.github_access import API_URL
from tracker.config import Config
from tracker.core.public import Job
from tracker.reporters.github.reporter import COMMIT, PULL, REPO
from tracker.sources.buildkite.launch import BUILD, PAGE
from tracker.sources.eessi import job_files
from tracker.sources.runners import labels as runner_labels

_WEB_ADDRESS = re.compile(r"https?://[\w\[][!-~]*", re.ASCII)


class Link(NamedTuple):
    title: str
    url: str


def is_web_address(text: str) -> bool:
    """Return True if the text is an HTTP or HTTPS URL, and so is safe to use as a link."""
    return _WEB_ADDRESS.fullmatch(text) is not None


def links_of(config: Config, job: Job) -> Iterator[Link]:
    """Yield links to the build, CI job, pull request and commit that the job's labels name."""
    labels = job.labels
    if is_web_address(url := labels.get(PAGE, "")):
        yield Link(f"Buildkite build {labels.get(BUILD, '')}".strip(), url)
    if is_web_address(url := labels.get(runner_labels.URL, "")):
        yield Link(f"CI job {labels.get(runner_labels.JOB, '')}".strip(), url)
    if repo := labels.get(REPO) or labels.get(job_files.REPO):
        repo_url = f"{_forge_url(config, job)}/{quote(repo)}"
        if number := labels.get(PULL) or labels.get(job_files.PULL):
            yield Link(f"Pull request {repo}#{number}", f"{repo_url}/pull/{quote(number)}")
        if sha := labels.get(COMMIT):
            yield Link(f"Commit {sha[:7]}", f"{repo_url}/commit/{quote(sha)}")


def _forge_url(config: Config, job: Job) -> str:
    """Return the web address of the GitHub or Gitea site to whose API the job is reported."""
    source = config.sources.get(job.source, {})
    if source.get("kind") == "eessi":
        table = config.reporters.get(source.get("reporter", ""), source)
    else:
        table = next(
            (
                reporter
                for reporter in config.reporters.values()
                if reporter.get("kind") == "github"
            ),
            {},
        )
    api = urlsplit(table.get("api_url", API_URL))
    host = api.netloc.rpartition("@")[2].removeprefix("api.")
    return f"{api.scheme}://{host}{re.sub(r'(/api/v[0-9]+)?/*$', '', api.path)}"
