"""This module imitates the parts of Buildkite's REST, Stacks and agent APIs that tests need."""

import re
import sys
import uuid
from collections import deque
from datetime import UTC, datetime, timedelta
from itertools import filterfalse
from pathlib import Path
from urllib.parse import urlencode

from tests.support.server import Answer, FakeServer
from tracker.store import components

API_TOKEN, AGENT_TOKEN = "bkua_api_secret", "bkct_agent_secret"
USER_LIMIT = 50
BUILD_STATES = "scheduled running failing canceling canceled passed failed"
NOT_FOUND = Answer(404, {"message": "Not Found"})


def cycle(rig, seconds=30):
    """Let a rig poll the source `ci`, then its cluster, and then report the failures."""
    rig.poll_source("ci")
    rig.poll(seconds)
    rig.report("ci/failures")


def error(rig):
    return rig.read(components.health_of, "source:ci").error


class FakeBuildkite(FakeServer):
    def __init__(self, now=lambda: datetime.now(UTC), limit=USER_LIMIT):
        super().__init__()
        self.now, self.limit = now, limit
        self.builds, self.jobs, self.annotations, self.finishes = [], {}, {}, {}
        self.acquisitions = []
        self.clusters = {}
        """Each cluster's id maps to its queues, of which the first is the default."""
        self.busiest_minute = 0
        self.after_each_page = lambda: None
        self._stacks, self._recent = set(), deque()

    def settings(self, **more):
        agent = [sys.executable, "-IS", str(Path(__file__).with_name("fake_agent.py")), self.url]
        source = {"kind": "buildkite", "cluster": "hpc", "organization": "acme", "queue": "central"}
        source |= {"api_url": f"{self.url}/v2", "token_env": "BK_API", "agent_command": agent}
        return {"sources": {"ci": source | more}}

    def cluster(self, *keys):
        queues = [{"id": str(uuid.uuid4()), "key": key, "dispatch_paused": False} for key in keys]
        self.clusters[id_ := str(uuid.uuid4())] = queues
        return id_

    def build(self, pipeline="solver", age=timedelta(0)):
        with self.lock:
            number = len(self.builds) + 1
            build = {
                "id": str(uuid.uuid4()),
                "number": number,
                "state": "running",
                "branch": "main",
            }
            build |= {"pipeline": {"slug": pipeline}, "created_at": (self.now() - age).isoformat()}
            build["web_url"] = f"https://buildkite.example/acme/{pipeline}/builds/{number}"
            self.builds.append(build | {"jobs": [{"id": str(uuid.uuid4()), "type": "waiter"}]})
            return self.builds[-1]

    def step(self, *tags, build=None, command="true", queue="central", **more):
        with self.lock:
            build, id_ = build or self.build(), str(uuid.uuid4())
            job = {
                "id": id_,
                "type": "script",
                "name": "Tests",
                "state": "scheduled",
                "agent": None,
            }
            job |= {"agent_query_rules": [*([f"queue={queue}"] if queue else []), *tags]}
            job |= {"web_url": f"{build['web_url']}#{id_}", "command": command, "exit_status": None}
            self.jobs[id_] = job | more
            build["jobs"].append(self.jobs[id_])
            return self.jobs[id_]

    def build_of(self, job):
        return next(build for build in self.builds if job in build["jobs"])

    def cancel(self, build):
        with self.lock:
            build["state"] = "canceled"
            for job in build["jobs"]:
                if job.get("state") in ("scheduled", "running"):
                    job["state"] = "canceled"

    def ran(self, job, status, agent=None):
        with self.lock:
            job["agent"] = {"name": agent or f"central-{job['id']}"}
            job.update(state="failed" if status else "passed", exit_status=status)
            build = self.build_of(job)
            if all(j.get("state", "passed") in ("passed", "failed") for j in build["jobs"]):
                build["state"] = "passed"

    def answer(self, request):
        is_rest = request.path.startswith("/v2/")
        token = f"Bearer {API_TOKEN}" if is_rest else f"Token {AGENT_TOKEN}"
        if request.headers["Authorization"] != token:
            return Answer(401, {"message": f"Bad token {request.headers['Authorization']}"})
        return self._limited(request) if is_rest else self._agent_api(request)

    def _limited(self, request):
        now = self.now()
        while self._recent and self._recent[0] <= now - timedelta(minutes=1):
            self._recent.popleft()
        self._recent.append(now)
        self.busiest_minute = max(self.busiest_minute, used := len(self._recent))
        over = used > self.limit
        answer = Answer(429, {"scope": "rest_user"}) if over else self._rest(request)
        limits = {"RateLimit-Remaining": 150, "RateLimit-Reset": 5, "RateLimit-User-Reset": 60}
        limits["RateLimit-User-Remaining"] = max(self.limit - used, 0)
        return Answer(answer.status, answer.body, answer.headers | limits)

    def _rest(self, request):
        line = f"{request.method} {request.path.removeprefix('/v2/organizations/acme')}"
        if line == "GET /builds":
            return self._page(request)
        if found := re.fullmatch(r"GET /clusters/([\w-]+)(/queues)?", line):
            if not (queues := self.clusters.get(found[1])):
                return NOT_FOUND
            return Answer(body=queues if found[2] else {"default_queue_id": queues[0]["id"]})
        if found := re.fullmatch(r"GET /jobs/([\w-]+)", line):
            return Answer(body=self.jobs[found[1]]) if found[1] in self.jobs else NOT_FOUND
        found = re.fullmatch(r"(GET|POST) /pipelines/([\w-]+)/builds/(\d+)(/annotations)?", line)
        build = found and self.builds[int(found[3]) - 1]
        if not build or build["pipeline"]["slug"] != found[2]:
            return NOT_FOUND
        assert (found[1] == "POST") == bool(found[4])
        if not found[4]:
            return Answer(body=self._shown(build, "include_retried_jobs" in request.query))
        assert request.json.keys() == {"body", "style", "context"}
        self.annotations[request.json["context"]] = request.json["body"]
        return Answer(201, {})

    def _page(self, request):
        query = request.query
        assert query.keys() <= {"state[]", "created_from", "per_page", "page", "include_paused"}
        assert set(query["state[]"]) <= set(BUILD_STATES.split())
        since = datetime.fromisoformat(*query["created_from"])
        found = [b for b in reversed(self.builds) if b["state"] in query["state[]"]]
        found = [b for b in found if datetime.fromisoformat(b["created_at"]) >= since]
        if query.get("include_paused") == ["false"]:
            found = [b | {"jobs": list(filterfalse(self._is_paused, b["jobs"]))} for b in found]
        page, size = int(*query.get("page", [1])), min(int(*query.get("per_page", [30])), 100)
        following = f"{self.url}{request.path}?{urlencode(query | {'page': page + 1}, doseq=True)}"
        link = {"Link": f'<{following}>; rel="next"'} if found[page * size :] else {}
        body = [self._shown(build, False) for build in found[(page - 1) * size : page * size]]
        self.after_each_page()
        return Answer(200, body, link)

    def _is_paused(self, job):
        queues = self.clusters.get(job.get("cluster_id"), [])
        named = [it for it in queues if f"queue={it['key']}" in job["agent_query_rules"]]
        return any(queue["dispatch_paused"] for queue in named or queues[:1])

    def _shown(self, build, retried):
        return build | {"jobs": [dict(j) for j in build["jobs"] if retried or not j.get("retried")]}

    def _agent_api(self, request):
        assert request.method == "POST"
        body = request.json
        if request.path == "/v3/stacks/register":
            assert body.keys() == {"key", "type", "queue_key", "metadata"}
            assert re.fullmatch(r"[\w-]{1,80}", body["key"])
            self._stacks.add(body["key"])
            return Answer(201, {})
        stack, id_, verb = re.fullmatch(
            r"/v3(?:/stacks/(.+))?/jobs/(.+)/(\w+)", request.path
        ).groups()
        job = self.jobs[id_]
        if stack:
            assert stack in self._stacks
            assert verb == "finish"
            assert 0 < len(body["detail"].encode()) <= 4096
            if job["state"] != "scheduled":
                return Answer(422, {"message": "It has been claimed"})
            job.update(state="failed", exit_status=body["exit_status"])
            self.finishes[id_] = body["detail"]
        elif verb == "acquire":
            self.acquisitions.append((id_, body))
            if job.pop("locked", False):
                return Answer(423, {})
            if job["state"] != "scheduled":
                return Answer(422, {})
            job.update(state="running", agent={"name": body["name"]})
        elif job["state"] == "running":
            self.ran(job, body["exit_status"], job["agent"]["name"])
        return Answer(body=job)
