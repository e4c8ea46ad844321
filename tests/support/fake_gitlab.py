"""This module imitates a GitLab that is installed under a path: its REST API, and its runners' API.

A request that the tracker or the runner should never send fails the test.
"""

import hashlib
import itertools
import json
import re
import shlex
import sys
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote, urlencode

from tests.support.server import Answer, FakeServer

PROJECT, SHA = "acme/hpc/solver", "5ca1ab1e" * 5
TOKEN, RUNNER_TOKEN = "glpat-the-api-token-0123", "glrt-hpc-runner-token-0123"
VARIABLES = {"GL_TOKEN": TOKEN, "GL_RUNNER": RUNNER_TOKEN}
ROOT = "/tools/gitlab"
NOT_FOUND = Answer(404, {"message": "404 Not Found"})
FORBIDDEN = Answer(403, {"message": "403 Forbidden"})


def install_runner(folder, version="18.4.0"):
    """Put the fake `gitlab-runner` in a directory, and return that."""
    folder.mkdir(exist_ok=True)
    fake = Path(__file__).with_name("fake_gitlab_runner.py")
    program = folder / "gitlab-runner"
    program.write_text(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", str(fake), version])} "$@"\n'
    )
    program.chmod(0o755)
    return folder


class FakeGitLab(FakeServer):
    def __init__(self, now=lambda: datetime.now(UTC)):
        self.now, self._ids = now, itertools.count(101)
        self.visibility = {PROJECT: "private", "acme": "private"}
        """This has each project, and the one group."""
        self.jobs, self.runners, self.statuses = {}, {}, []
        self.protected = {"branches/main"}
        self.scope, self.role = "api", "maintainer"
        self.verify_is_contact = True
        self.unchanged = 0
        """This many requests have been answered with 304."""
        self.after_page = self.after_assigning = lambda *_: None
        self.add_runner("hpc", RUNNER_TOKEN)
        super().__init__()
        self.root = self.url + ROOT

    def settings(self, runner_dir, **more):
        source = {"kind": "gitlab", "cluster": "hpc", "projects": [PROJECT]}
        source |= {"token_env": "GL_TOKEN", "runner_dir": str(runner_dir)}
        source |= {"api_url": f"{self.root}/api/v4", "profiles": {"hpc": self.profile()}} | more
        return {"sources": {"gl": {k: v for k, v in source.items() if v is not None}}}

    @staticmethod
    def profile(**more):
        return {"time": "10m", "runner_token_env": "GL_RUNNER"} | more

    def add_runner(self, tag, token):
        runner = {"id": next(self._ids), "runner_type": "project_type", "paused": False}
        runner |= {"tag_list": [tag], "run_untagged": False, "access_level": "not_protected"}
        self.runners[token] = runner | {"projects": [PROJECT], "status": "never_contacted"}

    @property
    def runner(self):
        return self.runners[RUNNER_TOKEN]

    def pipeline(self, source="push"):
        return {"id": next(self._ids), "sha": SHA, "source": source}

    def queue(self, name="test", script="true", *, tags=("hpc",), project=PROJECT, **fields):
        with self.lock:
            id_, now = next(self._ids), self.now()
            job = {"id": id_, "name": name, "stage": "check", "status": "pending", "ref": "main"}
            job |= {"tag": False, "tag_list": list(tags), "pipeline": self.pipeline()}
            job |= {"web_url": f"{self.root}/{project}/-/jobs/{id_}", "commit": None}
            job |= {"created_at": now, "started_at": None, "finished_at": None}
            self.jobs[id_] = job | {"_project": project, "_script": script, "_queued": now} | fields
            return self.jobs[id_]

    def assign(self, token, job=None):
        """Give a runner a job that it may take, by default the oldest, and return that or None."""
        with self.lock:
            fitting = [it for it in self.jobs.values() if self._matches(self.runners[token], it)]
            assert job is None or job in fitting
            if job := job or next(iter(fitting), None):
                job |= {"status": "running", "started_at": self.now()}
            return job

    def complete(self, job, status="success", failure_reason=None):
        with self.lock:
            job |= {"status": status, "finished_at": self.now()}
            job |= {"failure_reason": failure_reason} if failure_reason else {}

    def repo_url(self, job):
        return f"{self.root}/{job['_project']}.git"

    def answer(self, request):
        assert request.path.startswith(f"{ROOT}/api/v4/"), request.path
        line = f"{request.method} {request.path.removeprefix(f'{ROOT}/api/v4')}"
        for pattern, handler in {
            "POST /runners/verify": self._verify,
            "POST /jobs/request": self._request_job,
            r"PUT /jobs/(\d+)": self._update_job,
        }.items():
            if found := re.fullmatch(pattern, line):
                return handler(request.json, *found.groups())
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return Answer(401, {"message": "401 Unauthorized"})
        if request.method != "GET" and self.scope != "api":
            return Answer(403, {"error": "insufficient_scope"})
        return self._conditional(request, self._rest(request, line))

    def _rest(self, request, line):
        if found := re.fullmatch(r"GET /runners/(\d+)", line):
            return self._show_runner(int(found[1]))
        if line == "GET /groups/7":
            return Answer(
                200, {"id": 7, "full_path": "acme", "visibility": self.visibility["acme"]}
            )
        method, project, rest = re.fullmatch(r"(\w+) /projects/([^/]+)(.*)", line).groups()
        project, line = unquote(project).lower(), f"{method} {rest}".strip()
        if project not in self.visibility:
            return Answer(404, {"message": "404 Project Not Found"})
        jobs = {id_: job for id_, job in self.jobs.items() if job["_project"] == project}
        if line == "GET":
            return Answer(
                body={"path_with_namespace": project, "visibility": self.visibility[project]}
            )
        if line == "GET /jobs":
            return self._list_jobs(request, jobs)
        if found := re.fullmatch(r"GET /jobs/(\d+)", line):
            job = jobs.get(int(found[1]))
            return Answer(200, self._show_job(job)) if job else NOT_FOUND
        if found := re.fullmatch(r"GET /repository/((?:branches|tags)/[^/]+)", line):
            ref = unquote(found[1])
            return (
                NOT_FOUND if "/refs/" in ref else Answer(200, {"protected": ref in self.protected})
            )
        return self._set_status(request.json, jobs, re.fullmatch(r"POST /statuses/(\w+)", line)[1])

    def _conditional(self, request, answer):
        if (request.method, answer.status) != ("GET", 200):
            return answer
        etag = f'W/"{hashlib.sha256(json.dumps(answer.body).encode()).hexdigest()[:32]}"'
        if request.headers["If-None-Match"] == etag:
            self.unchanged += 1
            return Answer(304, None, {"ETag": etag})
        return Answer(200, answer.body, answer.headers | {"ETag": etag})

    def _list_jobs(self, request, jobs):
        query = dict(request.query)
        assert query.keys() <= {"scope[]", "per_page", "pagination", "order_by", "sort", "cursor"}
        assert query["pagination"] + query["order_by"] + query["sort"] == ["keyset", "id", "desc"]
        size, below = min(int(query["per_page"][0]), 100), float(query.get("cursor", ["inf"])[0])
        ids = [i for i in reversed(jobs) if i < below and jobs[i]["status"] in query["scope[]"]]
        answer = Answer(200, [self._show_job(jobs[id_]) for id_ in ids[:size]])
        if ids[size:]:
            rest = urlencode(query | {"cursor": ids[size - 1]}, doseq=True)
            answer.headers["Link"] = f'<{self.url}{request.path}?{rest}>; rel="next"'
        self.after_page()
        return answer

    def _show_job(self, job):
        shown = {name: value for name, value in job.items() if not name.startswith("_")}
        times = {k: v.isoformat() for k, v in shown.items() if isinstance(v, datetime)}
        waited = (job["started_at"] or self.now()) - job["_queued"]
        return shown | times | {"queued_duration": waited.total_seconds()}

    def _show_runner(self, id_):
        if self.role != "maintainer":
            return Answer(403, {"message": "403 Forbidden - No access granted"})
        (runner,) = (it for it in self.runners.values() if it["id"] == id_)
        own = runner["projects"] if runner["runner_type"] == "project_type" else []
        groups = [{"id": 7, "name": "Acme"}] if runner["runner_type"] == "group_type" else []
        projects = [{"id": 1, "path_with_namespace": path} for path in own]
        return Answer(200, runner | {"projects": projects, "groups": groups})

    def _set_status(self, body, jobs, sha):
        if self.role == "reporter":
            return FORBIDDEN
        if sha != SHA:
            return Answer(404, {"message": "404 Commit Not Found"})
        assert body["state"] in ("pending", "running", "success", "failed", "canceled")
        assert len(body["description"]) <= 255
        pipelines = (job["pipeline"] for job in jobs.values())
        findable = [it["id"] for it in pipelines if it["source"] != "parent_pipeline"]
        assert body.get("pipeline_id") in (None, *findable), "this would make a new pipeline"
        self.statuses.append(body)
        return Answer(201, {"id": next(self._ids)})

    def _verify(self, body):
        assert re.fullmatch(r"[sr]_[0-9a-zA-Z]{12}", body["system_id"])
        if not (runner := self.runners.get(body["token"])):
            return FORBIDDEN
        runner |= {"status": "online"} if self.verify_is_contact else {}
        return Answer(200, {"id": runner["id"], "token": body["token"], "token_expires_at": None})

    def _matches(self, runner, job):
        ref = f"{'tags' if job['tag'] else 'branches'}/{job['ref']}"
        return (
            job["status"] == "pending"
            and not runner["paused"]
            and set(job["tag_list"]) <= set(runner["tag_list"])
            and bool(job["tag_list"] or runner["run_untagged"])
            and (runner["runner_type"] != "project_type" or job["_project"] in runner["projects"])
            and (runner["access_level"] != "ref_protected" or ref in self.protected)
        )

    def _request_job(self, body):
        if body["token"] not in self.runners:
            return FORBIDDEN
        if not (job := self.assign(body["token"])):
            return Answer(204)
        self.after_assigning(job)
        token = f"glcbt-{job['id']}"
        url = self.repo_url(job).replace("//", f"//gitlab-ci-token:{token}@")
        given = {"id": job["id"], "token": token, "git_info": {"repo_url": url}}
        return Answer(201, given | {"steps": [{"name": "script", "script": [job["_script"]]}]})

    def _update_job(self, body, id_):
        job = self.jobs[int(id_)]
        if body["token"] != f"glcbt-{id_}" or job["status"] != "running":
            return Answer(403, FORBIDDEN.body, {"Job-Status": job["status"]})
        if body["state"] != "running":
            self.complete(job, body["state"], body.get("failure_reason"))
        return Answer(200)
