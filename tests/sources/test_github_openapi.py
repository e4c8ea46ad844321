"""The fake of GitHub's API, and the tracker's requests to it, follow GitHub's own description."""

import json
import re
from pathlib import Path

from openapi_schema_validator import OAS30Validator, oas30_format_checker

from tests.support.sandboxes import from_github
from tests.support.server import DROP

UNDESCRIBED = {304, 401, 403, 404}
"""Any call may have these answers, which the description gives for only some."""


class Description:
    def __init__(self):
        self._whole = json.loads(Path(from_github("openapi")).read_text(), object_hook=_with_null)

    def check(self, request, answer):
        """Check one exchange, and return the id of its operation."""
        operation, given = self._operation(request)
        parameters = {p["name"]: p for p in map(self._resolved, operation["parameters"])}
        for name, text in (
            given | {name: value for name, (value,) in request.query.items()}
        ).items():
            schema = parameters[name]["schema"]
            is_text = schema.get("type", "string") == "string"
            self._validate(text if is_text else json.loads(text), schema)
        assert bool(request.body) == ("requestBody" in operation)
        if request.body:
            schema = _schema_in(operation["requestBody"])
            assert request.json.keys() <= schema["properties"].keys()
            self._validate(request.json, schema)
        if answer.status not in UNDESCRIBED:
            response = self._resolved(operation["responses"][str(answer.status)])
            assert (answer.body is not None) == ("content" in response)
            if answer.body is not None:
                self._validate(answer.body, _schema_in(response))
        return operation["operationId"]

    def _operation(self, request):
        """Find the request's operation. A path with fewer parameters goes before one with more."""
        for path, methods in sorted(self._whole["paths"].items(), key=lambda p: p[0].count("{")):
            pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path)
            if request.method.lower() in methods and (found := re.fullmatch(pattern, request.path)):
                return methods[request.method.lower()], found.groupdict()
        raise AssertionError(f"GitHub has no {request.method} {request.path}")

    def _resolved(self, part):
        if "$ref" not in part:
            return part
        _, _, kind, name = part["$ref"].split("/")
        return self._whole["components"][kind][name]

    def _validate(self, value, schema):
        rooted = {"allOf": [schema], "components": self._whole["components"]}
        OAS30Validator(rooted, format_checker=oas30_format_checker).validate(value)


def _with_null(part):
    """GitHub writes `nullable` beside an `enum` without adding null to it, as 3.0.3 would ask."""
    is_nullable_choice = part.get("nullable") is True and isinstance(part.get("enum"), list)
    return part | {"enum": [*part["enum"], None]} if is_nullable_choice else part


def _schema_in(part):
    return part["content"]["application/json"]["schema"]


def test_every_call_and_every_answer_is_as_described(rig, gh, nodes):
    description = Description()
    gh.queue()
    cancelled = gh.queue()
    gh.queue(labels=["hpc", "windows"])
    nodes.turn()
    gh.fail(DROP, times=1, only_if="jitconfig", takes_effect=True)
    nodes.listen(1, 2)
    nodes.turn()
    taken = nodes.take(1)
    nodes.turn(300)
    gh.runners[nodes.name(2)]["busy"] = True
    gh.complete(cancelled, "cancelled")
    gh.complete(taken)
    nodes.note(2, job="taken")
    nodes.turn()
    rig.slurm.end("BOOT_FAIL", 102)
    for _ in range(3):
        nodes.turn(900)
    played = len(gh.exchanges)
    rig.context.sources["gh"].check_health()
    # To learn of its permissions, `doctor` also sends writes that GitHub must refuse.
    exchanges = gh.exchanges[:played] + [e for e in gh.exchanges[played:] if e[0].method == "GET"]

    assert {(description.check(*exchange), exchange[1].status) for exchange in exchanges} >= {
        ("repos/get", 200),
        ("actions/list-workflow-runs-for-repo", 200),
        ("actions/list-jobs-for-workflow-run", 200),
        ("actions/get-job-for-workflow-run", 200),
        ("actions/generate-runner-jitconfig-for-repo", 201),
        ("actions/generate-runner-jitconfig-for-repo", 409),
        ("actions/list-self-hosted-runners-for-repo", 200),
        ("actions/delete-self-hosted-runner-from-repo", 204),
        ("actions/delete-self-hosted-runner-from-repo", 422),
        ("actions/get-runner-version-deprecation-for-repo", 200),
        ("repos/create-commit-status", 201),
    }
