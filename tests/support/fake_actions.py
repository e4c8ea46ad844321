"""This module imitates GitHub's REST API for Actions.

tests/sources/test_github_openapi.py holds it, and what the tracker sends it, to GitHub's own
description of that API.
"""

import hashlib
import json
import re
from datetime import UTC, datetime
from urllib.parse import urlencode

from tests.support.fake_github import INVALID, NOT_FOUND, REPO, SHA, TOKEN, FakeGitHub
from tests.support.server import Answer

FORBIDDEN = Answer(403, {"message": "Resource not accessible by personal access token"})
_URL = "https://github.example/any"
_TIME = "2026-01-01T00:00:00Z"


def _urls(names):
    return {f"{name}_url": _URL for name in names.split()}


_OWNER = {"login": "acme", "id": 1, "node_id": "U", "gravatar_id": None, "url": _URL}
_OWNER |= {"type": "Organization", "site_admin": False}
_OWNER |= _urls("avatar events followers following gists html organizations received_events repos")
_OWNER |= _urls("starred subscriptions")
_REPOSITORY = {"id": 1, "node_id": "R", "owner": _OWNER, "description": None, "url": _URL}
_REPOSITORY |= {"fork": False} | _urls(
    "archive assignees blobs branches collaborators comments commits compare contents contributors "
    "deployments downloads events forks git_commits git_refs git_tags hooks html issue_comment "
    "issue_events issues keys labels languages merges milestones notifications pulls releases "
    "stargazers statuses subscribers subscription tags teams trees"
)
_DETAILS = {
    **_urls("clone git mirror ssh svn"),
    **dict.fromkeys(("homepage", "language", "license")),
    **dict.fromkeys(("created_at", "updated_at", "pushed_at"), _TIME),
    **dict.fromkeys(("archived", "disabled", "has_issues", "has_projects", "has_wiki"), False),
    **dict.fromkeys(("has_pages", "has_discussions"), False),
    **dict.fromkeys(("forks", "forks_count", "open_issues", "open_issues_count", "size"), 0),
    **dict.fromkeys(("watchers", "watchers_count", "stargazers_count", "network_count"), 0),
    "subscribers_count": 0,
    "default_branch": "main",
}
_RUN = {"node_id": "W", "head_branch": "main", "head_sha": SHA, "run_number": 1, "url": _URL}
_RUN |= {"display_title": "A change", "event": "push", "path": "ci.yml", "workflow_id": 1}
_RUN |= {"head_commit": None, "pull_requests": [], "conclusion": None}
_RUN |= _urls("html jobs logs check_suite cancel rerun artifacts workflow")


class FakeActions(FakeGitHub):
    """A test queues jobs here, and says which runner takes which."""

    def __init__(self, now=lambda: datetime.now(UTC)):
        self.is_private = {REPO: True}
        self.runs, self.jobs, self.runners = {}, {}, {}
        self.secrets = []
        """This has the configuration of each runner that was ever registered."""
        self.permissions = {"actions", "administration", "statuses"}
        self.end_of_support = None
        self.counted = 0
        """This many requests have counted against the hourly limit."""
        self.exchanges = []
        self.configuration_for = lambda runner: f"jit-secret-{runner['id']}"
        super().__init__(now)

    def settings(self, runner_dir, **more):
        source = {"kind": "github-actions", "cluster": "hpc", "repositories": [REPO]}
        source |= {"token_env": "GH_TOKEN", "runner_dir": str(runner_dir), "api_url": self.url}
        source |= {"write_interval": "0s", "profiles": {"hpc": {"time": "10m"}}} | more
        return {"sources": {"gh": {k: v for k, v in source.items() if v is not None}}}

    def run(self, repository=REPO):
        with self.lock:
            id_ = next(self._ids)
            self.runs[id_] = {"id": id_, "repository": repository, "status": "queued"}
            self.runs[id_] |= {"created_at": self._time(), "updated_at": self._time(), "attempt": 1}
            return self.runs[id_]

    def queue(self, name="test", *, labels=("hpc",), run=None, **fields):
        with self.lock:
            run, id_ = run or self.run(), next(self._ids)
            page = f"https://github.example/{run['repository']}/actions/runs/{run['id']}/job/{id_}"
            job = {"id": id_, "run_id": run["id"], "run_attempt": run["attempt"], "name": name}
            job |= {"labels": list(labels), "status": "queued", "workflow_name": "CI"}
            job |= {"head_sha": SHA, "head_branch": "main", "html_url": page, "node_id": "J"}
            job |= {"created_at": self._time(), "started_at": self._time(), "url": _URL}
            job |= dict.fromkeys(("conclusion", "completed_at", "runner_id", "runner_name"))
            job |= dict.fromkeys(("runner_group_id", "runner_group_name")) | _urls("run check_run")
            self.jobs[id_] = job | fields
            return self._changed(self.jobs[id_])

    def assign(self, name, job=None):
        """Give a runner a job that it may take, by default the oldest, and return that or None."""
        with self.lock:
            runner = self.runners[name]
            fitting = [
                waiting
                for waiting in self.jobs.values()
                if waiting["status"] == "queued"
                and self.runs[waiting["run_id"]]["repository"] == runner["repository"]
                and {label.lower() for label in waiting["labels"]} <= runner["labels"]
            ]
            assert not runner["busy"]
            assert job is None or job in fitting
            if not (job := job or next(iter(fitting), None)):
                return None
            runner["busy"] = True
            job |= {"runner_id": runner["id"], "runner_name": name}
            return self._changed(job, status="in_progress", started_at=self._time())

    def complete(self, job, conclusion="success"):
        with self.lock:
            self.runners.pop(job["runner_name"], None)
            self._changed(job, status="completed", conclusion=conclusion, completed_at=self._time())

    def answer(self, request):
        answer = self._answer(request)
        if request.method == "GET" and answer.status == 200:
            etag = f'W/"{hashlib.sha256(json.dumps(answer.body).encode()).hexdigest()}"'
            is_same = request.headers["If-None-Match"] == etag
            headers = answer.headers | {"ETag": etag}
            answer = Answer(304) if is_same else Answer(200, answer.body, headers)
        self.counted += answer.status != 304
        self.exchanges.append((request, answer))
        return answer

    def _answer(self, request):
        parts = re.fullmatch(r"/repos/([^/]+/[^/]+)(|/actions/.*|/statuses/.*)", request.path)
        token = request.headers["Authorization"].removeprefix("Bearer ")
        if not parts or not (token == TOKEN or self.now() < self.grants.get(token, self.now())):
            return super().answer(request)
        repository = next((r for r in self.is_private if r.lower() == parts[1].lower()), None)
        if repository is None:
            return NOT_FOUND
        for pattern, permission, serve in (
            ("GET ", None, self._repository),
            ("GET /actions/runs", "actions", self._runs),
            (r"GET /actions/runs/(\d+)/jobs", "actions", self._jobs),
            (r"GET /actions/jobs/(\d+)", "actions", self._job),
            ("GET /actions/runners", "administration", self._runners),
            (r"GET /actions/runners/deprecations/([\d.]+)", "administration", self._support),
            ("POST /actions/runners/generate-jitconfig", "administration", self._register),
            (r"DELETE /actions/runners/(\d+)", "administration", self._remove),
            (r"POST /statuses/(\w+)", "statuses", self._set_status),
        ):
            if found := re.fullmatch(pattern, f"{request.method} {parts[2]}"):
                is_allowed = permission is None or permission in self.permissions
                return serve(request, repository, *found.groups()) if is_allowed else FORBIDDEN
        raise AssertionError(f"{request.method} {request.path} is not expected")

    def _repository(self, request, repository):
        return Answer(200, self._summary(repository) | _DETAILS)

    def _runs(self, request, repository):
        (status,), summary = request.query.get("status", [None]), self._summary(repository)
        runs = [
            _RUN | run | {"repository": summary, "head_repository": summary}
            for run in reversed(self.runs.values())
            if run["repository"] == repository and status in (None, run["status"])
        ]
        return self._list(request, "workflow_runs", runs[:1000])

    def _jobs(self, request, repository, run_id):
        if not (run := self.runs.get(int(run_id))) or run["repository"] != repository:
            return NOT_FOUND
        first = 1 if request.query.get("filter") == ["all"] else run["attempt"]
        jobs = [dict(j) for j in self._jobs_of(run) if j["run_attempt"] >= first]
        return self._list(request, "jobs", jobs)

    def _job(self, request, repository, job_id):
        return Answer(200, dict(job)) if (job := self.jobs.get(int(job_id))) else NOT_FOUND

    def _runners(self, request, repository):
        runners = [
            self._as_sent(runner)
            for name, runner in self.runners.items()
            if runner["repository"] == repository and name in request.query.get("name", [name])
        ]
        return self._list(request, "runners", runners)

    def _support(self, request, repository, version):
        end = self.end_of_support
        return Answer(200, {"runner_version": version, "runtime_deprecates_at": end})

    def _register(self, request, repository):
        body = request.json
        if not (body.keys() >= {"name", "runner_group_id", "labels"} and body["labels"]):
            return INVALID
        if body["name"] in self.runners:
            return Answer(409, {"message": "Already exists - A runner with the name exists."})
        runner = {"id": next(self._ids), "name": body["name"], "repository": repository}
        runner |= {"labels": {label.lower() for label in body["labels"]}, "busy": False}
        runner["secret"] = self.configuration_for(runner)
        self.runners[body["name"]] = runner
        self.secrets.append(runner["secret"])
        return Answer(
            201, {"runner": self._as_sent(runner), "encoded_jit_config": runner["secret"]}
        )

    def _remove(self, request, repository, runner_id):
        runner = next((r for r in self.runners.values() if r["id"] == int(runner_id)), None)
        if runner is None:
            return NOT_FOUND
        if runner["busy"]:
            return Answer(422, {"message": "It is still running a job", "documentation_url": _URL})
        del self.runners[runner["name"]]
        return Answer(204)

    def _set_status(self, request, repository, sha):
        if not any(job["head_sha"] == sha for job in self.jobs.values()):
            return INVALID
        answer = self._status(request.json)
        rest = {"id": 1, "node_id": "S", "url": _URL, "creator": None, "avatar_url": None}
        rest |= {"target_url": None, "created_at": _TIME, "updated_at": _TIME}
        return Answer(201, rest | answer.body) if answer.status == 201 else answer

    def _list(self, request, name, items):
        size = min(int(request.query.get("per_page", [30])[0]), 100)
        page = int(request.query.get("page", [1])[0])
        query = urlencode(request.query | {"page": [page + 1]}, doseq=True)
        link = {"Link": f'<{self.url}{request.path}?{query}>; rel="next"'}
        body = {"total_count": len(items), name: items[(page - 1) * size : page * size]}
        return Answer(200, body, link if len(items) > page * size else {})

    def _summary(self, repository):
        own = {"name": repository.partition("/")[2], "full_name": repository}
        return _REPOSITORY | own | {"private": self.is_private[repository]}

    def _as_sent(self, runner):
        labels = [{"name": label} for label in sorted(runner["labels"])]
        own = {name: runner[name] for name in ("id", "name", "busy")}
        return own | {"os": "unknown", "status": "offline", "labels": labels}

    def _jobs_of(self, run):
        return [job for job in self.jobs.values() if job["run_id"] == run["id"]]

    def _changed(self, job, **fields):
        job |= fields
        run = self.runs[job["run_id"]]
        statuses = {other["status"] for other in self._jobs_of(run)}
        run["status"] = statuses.pop() if len(statuses) == 1 else "in_progress"
        run["updated_at"] = self._time()
        return job

    def _time(self):
        return f"{self.now():%Y-%m-%dT%H:%M:%SZ}"
