"""Where a job's build, pull request and commit are on the web, going by its labels."""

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

_WEB_ADDRESS = re.compile(r"https?://[\w\[][!-~]*", re.ASCII)


class Link(NamedTuple):
    title: str
    url: str


def is_web_address(text: str) -> bool:
    return _WEB_ADDRESS.fullmatch(text) is not None


def of(config: Config, job: Job) -> Iterator[Link]:
    labels = job.labels
    if is_web_address(url := labels.get(PAGE, "")):
        yield Link(f"Buildkite build {labels.get(BUILD, '')}".strip(), url)
    if repo := labels.get(REPO) or labels.get(job_files.REPO):
        home = f"{_forge(config, job)}/{quote(repo)}"
        if number := labels.get(PULL) or labels.get(job_files.PULL):
            yield Link(f"Pull request {repo}#{number}", f"{home}/pull/{quote(number)}")
        if sha := labels.get(COMMIT):
            yield Link(f"Commit {sha[:7]}", f"{home}/commit/{quote(sha)}")


def _forge(config: Config, job: Job) -> str:
    """The site whose API the job is reported to."""
    source = config.sources.get(job.source, {})
    if source.get("kind") == "eessi":
        table = config.reporters.get(source.get("reporter", ""), source)
    else:
        table = next((it for it in config.reporters.values() if it.get("kind") == "github"), {})
    api = urlsplit(table.get("api_url", API_URL))
    host = api.netloc.rpartition("@")[2].removeprefix("api.")
    return f"{api.scheme}://{host}{re.sub(r'(/api/v[0-9]+)?/*$', '', api.path)}"
