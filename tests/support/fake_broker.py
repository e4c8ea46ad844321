"""This module speaks the private protocol by which GitHub gives a job to its real runner."""

import base64
import json
import time
import uuid
from datetime import UTC, datetime, timedelta

import jwt

from tests.support.server import Answer, FakeServer

_KEY = "the runner does not check this signature"
_TOO_OLD = {
    "source": "actions-broker-listener",
    "errorKind": "RunnerVersionTooOld",
    "errorMessage": "Runner version v2.324.0 is deprecated and cannot receive messages.",
}
_CONCLUSIONS = {"succeeded": "success", "failed": "failure", "canceled": "cancelled"}


class Trap(FakeServer):
    """As a runner's proxy, this gets whatever the runner means for any other host."""

    def answer(self, request):
        return Answer(403)

    @property
    def variables(self):
        names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
        return dict.fromkeys(names, self.url) | dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1")


class FakeBroker(FakeServer):
    """The broker hands out the jobs of a `FakeActions`, and puts their results there."""

    def __init__(self, github):
        self.github = github
        self.commands, self.too_old_for, self.tokens = {}, set(), []
        self._requests = {}
        super().__init__()
        github.configuration_for = self._configuration

    def queue(self, name, command, **options):
        with self.lock:
            job = self.github.queue(name, **options)
            self.commands[job["id"]] = command
            return job

    def answer(self, request):
        token = request.headers["Authorization"].split()[1]
        name = jwt.decode(token, _KEY, ["HS256"])["sub"]
        match request.method, request.path:
            case "POST", "/session":
                return Answer(200, {"sessionId": str(uuid.uuid4())}, _JSON)
            case "DELETE", "/session":
                return Answer(200, {}, _JSON)
            case "GET", "/message":
                return self._message(name)
            case "POST", "/acquirejob":
                return Answer(
                    200, self._job(json.loads(request.body)["jobMessageId"], token), _JSON
                )
            case "POST", "/renewjob":
                until = datetime.now(UTC) + timedelta(minutes=10)
                return Answer(200, {"lockedUntil": until.isoformat()}, _JSON)
            case "POST", "/completejob":
                result = json.loads(request.body)
                job = self._requests[result["jobId"]]
                self.github.complete(job, _CONCLUSIONS[result["conclusion"]])
                return Answer(200, {}, _JSON)
        raise AssertionError(f"{request.method} {request.path} is not expected")

    def _configuration(self, runner):
        token = jwt.encode({"sub": runner["name"], "exp": time.time() + 3600}, _KEY)
        self.tokens.append(token)
        own = {"agentId": 1, "agentName": runner["name"], "poolId": 1, "workFolder": "_work"}
        own |= dict.fromkeys(("serverUrl", "serverUrlV2", "gitHubUrl"), self.url)
        own |= dict.fromkeys(("ephemeral", "disableUpdate", "useV2Flow"), True)
        credentials = {"scheme": "OAuthAccessToken", "data": {"token": token}}
        return _encoded({".runner": _encoded(own), ".credentials": _encoded(credentials)})

    def _message(self, name):
        runner = self.github.runners.get(name)
        if runner and runner["labels"] & self.too_old_for:
            return Answer(403, _TOO_OLD, _JSON)
        if not (runner and not runner["busy"] and (job := self.github.assign(name))):
            time.sleep(0.2)  # The real broker holds the request open, so the runner does not pause.
            return Answer(202)
        self._requests[request_id := str(uuid.uuid4())] = job
        body = json.dumps({"runner_request_id": request_id, "run_service_url": self.url})
        return Answer(200, {"messageId": 1, "messageType": "RunnerJobRequest", "body": body}, _JSON)

    def _job(self, request_id, token):
        job = self._requests[request_id]
        repository = self.github.runs[job["run_id"]]["repository"]
        github = {"repository": repository, "server_url": self.url, "api_url": self.url}
        inputs = {"type": 2, "map": [{"Key": "script", "Value": self.commands[job["id"]]}]}
        step = {"type": "action", "id": str(uuid.uuid4()), "name": "step", "inputs": inputs}
        step |= {"reference": {"type": "script"}, "condition": "success()"}
        authorization = {"scheme": "OAuth", "parameters": {"AccessToken": token}}
        endpoint = {"name": "SystemVssConnection", "url": self.url, "authorization": authorization}
        return {
            "messageType": "RunnerJobRequest",
            "plan": {"planId": str(uuid.uuid4()), "version": 12},
            "timeline": {"id": str(uuid.uuid4())},
            "jobId": request_id,
            "jobName": "job",
            "jobDisplayName": job["name"],
            "contextData": {"github": {"t": 2, "d": [{"k": k, "v": v} for k, v in github.items()]}},
            "variables": {},
            "resources": {"endpoints": [endpoint]},
            "steps": [step],
        }


_JSON = {"Content-Type": "application/json"}


def _encoded(value):
    return base64.b64encode(json.dumps(value).encode()).decode()
