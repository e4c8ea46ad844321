"""This module imitates the job API of three versions of ClusterCockpit, with their checks."""

from contextlib import ExitStack, contextmanager

from tests.support.server import DROP, Answer, FakeServer
from tests.support.site import eventually
from tracker.store import outbox, reports

VERSIONS = ("1.3", "1.4.4", "1.5")
TOKEN = "eyJhbGciOiJFZERTQSJ9.c2VjcmV0.c2lnbmF0dXJl"

STATES = {"running", "completed", "failed", "cancelled", "timeout", "preempted", "out_of_memory"}
START = dict.fromkeys(("cluster", "user", "project", "partition"), str)
START |= dict.fromkeys(("jobId", "startTime", "arrayJobId", "walltime"), int)
START |= dict.fromkeys(("numNodes", "numHwthreads", "numAcc"), int)
START |= {"resources": list, "metaData": dict}
STOP = {"jobId": int, "cluster": str, "startTime": int, "stopTime": int, "jobState": str}
LISTING = {"state", "cluster", "start-time", "page", "items-per-page"}


class RefusalError(Exception):
    pass


class FakeCockpit(FakeServer):
    def __init__(self, version):
        self.version = version
        self.clusters = {"fritz"}
        self.records = []
        self._cached = []
        """Version 1.5 hides these new records from listings and from the check for duplicates."""
        super().__init__()

    def settings(self, **more):
        table = {"kind": "clustercockpit", "url": self.url, "token_env": "COCKPIT_TOKEN"}
        return table | {"clusters": {"hpc": "fritz"}} | more

    def add(self, number, start, state="running", *, is_new=False):
        """Add a record as if another program had created it, some time ago unless `is_new`."""
        record = {"jobId": number, "cluster": "fritz", "startTime": start, "jobState": state}
        self.records.append(record)
        if is_new and self._is_recent:
            self._cached.append(record)

    def flush(self):
        self._cached.clear()

    @property
    def states(self):
        return [(record["jobId"], record["jobState"]) for record in self.records]

    def answer(self, request):
        routes = {
            ("GET", "/api/clusters/"): self._name_the_clusters,
            ("GET", "/api/jobs/"): self._list,
            ("POST", "/api/jobs/start_job/"): self._start,
            ("POST", "/api/jobs/stop_job/"): self._stop,
        }
        try:
            if (request.method, request.path) not in routes:
                raise RefusalError(404, "endpoint does not exist")
            if request.headers["Authorization"] != f"Bearer {TOKEN}":
                raise RefusalError(401, "token is malformed")
            return routes[request.method, request.path](request)
        except RefusalError as refusal:
            return Answer(refusal.args[0], {"status": "Error", "error": refusal.args[1]})

    @property
    def _is_recent(self):
        return self.version == "1.5"

    @property
    def _valid_states(self):
        return STATES | ({"node_fail", "boot_fail", "deadline"} if self._is_recent else {"stopped"})

    @property
    def _stored(self):
        return [record for record in self.records if record not in self._cached]

    def _start(self, request):
        job = _decoded(
            request, START | ({"shared": str} if self._is_recent else {"exclusive": int})
        )
        assert job.get("shared", job.get("exclusive")) in (
            0,
            1,
            2,
            "none",
            "single_user",
            "multi_user",
        )
        assert 0 < job["jobId"] < 2**63
        assert job["startTime"] > 0
        assert all(isinstance(value, str) for value in job["metaData"].values())
        assert all(node.keys() <= {"hostname", "accelerators"} for node in job["resources"])
        if job["cluster"] not in self.clusters:
            raise RefusalError(400, f"no such cluster: {job['cluster']}")
        if not (job["user"] and job["resources"]) or len(job["resources"]) != job["numNodes"]:
            raise RefusalError(400, "'resources' and 'user' should not be empty")
        if any(job["startTime"] - old["startTime"] < 86400 for old in _like(job, self._stored)):
            raise RefusalError(422, "a job with that jobId, cluster and startTime already exists")
        if any(job["startTime"] == old["startTime"] for old in _like(job, self._cached)):
            raise RefusalError(500, "insert into database failed: UNIQUE constraint failed")
        self.records.append(record := job | {"jobState": "running"})
        if self._is_recent:
            self._cached.append(record)
        return Answer(
            201, {"id": len(self.records)} if self.version == "1.3" else {"msg": "success"}
        )

    def _stop(self, request):
        stop, is_oldest = _decoded(request, STOP), self.version == "1.3"
        found = _like(stop, self.records)
        found = [it for it in found if it["startTime"] == stop.get("startTime", it["startTime"])]
        if not found:
            raise RefusalError(404 if self._is_recent else 422, "finding job failed: no rows")
        record = found[-1]
        duration = stop["stopTime"] - record["startTime"]
        if is_oldest and (duration <= 0 or record["jobState"] != "running"):
            raise RefusalError(400, "stopTime must be larger and only running jobs can be stopped")
        if record["jobState"] != "running":
            raise RefusalError(422, "job has already been stopped")
        if duration < 0:
            raise RefusalError(400, "stopTime must be larger/equal than startTime")
        if stop["jobState"] not in self._valid_states:
            raise RefusalError(400, "invalid requested job state")
        if record in self._cached:
            self._cached.remove(record)
        record.update(jobState=stop["jobState"], duration=duration)
        return Answer(200, record)

    def _name_the_clusters(self, request):
        return Answer(200, {"clusters": [{"name": name} for name in self.clusters]})

    def _list(self, request):
        query = {name: value for name, (value,) in request.query.items()}
        assert query.keys() <= LISTING
        if query.get("state", "running") not in self._valid_states:
            raise RefusalError(400, "invalid query parameter value: state")
        first, last = map(int, query.get("start-time", f"0-{2**62}").split("-"))
        found = [
            record
            for record in sorted(self._stored, key=lambda record: -record["startTime"])
            if query.get("state", record["jobState"]) == record["jobState"]
            if query.get("cluster", record["cluster"]) == record["cluster"]
            if first <= record["startTime"] <= last
        ]
        size, page = int(query.get("items-per-page", 25)), int(query.get("page", 1))
        return Answer(200, {"jobs": found[(page - 1) * size :][:size], "items": size, "page": page})


@contextmanager
def unreliable_cockpits(site, cluster, **more):
    """Provide a server of each version, and configure a reporter on the site for each.

    The servers are down until `catch_up` starts them. Each then loses its first reply to a job's
    start, and its first reply to a job's stop.
    """
    with ExitStack() as stack:
        cockpits = [stack.enter_context(FakeCockpit(version)) for version in VERSIONS]
        token = site.write("token", TOKEN)
        reporters = {}
        for number, cockpit in enumerate(cockpits):
            cockpit.stop()
            for route in ("start_job", "stop_job"):
                cockpit.fail(DROP, times=1, only_if=route, takes_effect=True)
            reporters[f"cc{number}"] = cockpit.settings(token_env="", token_file=token)
        site.configure(settings={"reporters": reporters, **more}, hpc=cluster)
        yield cockpits


def catch_up(site, cockpits):
    """Start the servers, and deliver all waiting reports without waiting for their back-off."""
    context, ids = site.api._context, [job.id for job in site.api.list()]
    for cockpit in cockpits:
        assert not cockpit.requests
        cockpit.start()

    def is_done():
        with context.database.write() as connection:
            outbox.hurry(connection, ids, context.now())
        site.api.run_once()
        with context.database.read() as connection:
            assert not reports.dead(connection)
            return not reports.backlogs(connection)

    eventually(is_done)


def _decoded(request, types):
    for name, value in request.json.items():
        if name not in types:
            raise RefusalError(400, f'parsing request body failed: json: unknown field "{name}"')
        assert type(value) is types[name], name
    return request.json


def _like(job, records):
    return [it for it in records if (it["jobId"], it["cluster"]) == (job["jobId"], job["cluster"])]
