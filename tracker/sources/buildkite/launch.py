"""This module builds the job that runs a step, or adopts one that slurm-buildkite submitted."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date

from tracker.clients.buildkite import ID, Step
from tracker.core.errors import InputError
from tracker.core.policy import Policy
from tracker.core.records import AdoptableJob
from tracker.core.request import LONGEST_WORD, AdoptRequest, Request
from tracker.core.states import Reason, State
from tracker.core.validation import validate
from tracker.schedulers.registry import Cluster
from tracker.sources.base import Adoption, JobToSubmit, printable
from tracker.sources.buildkite import outcomes, tags
from tracker.sources.buildkite.settings import BuildkiteSettings
from tracker.system import credentials

PIPELINE, BUILD, PAGE = "buildkite_pipeline", "buildkite_build", "buildkite_url"
"""These job labels hold the step's pipeline, its build number and the URL of its page."""
DEFAULTS = "buildkite_defaults"
"""This job label names the settings that the step's tags have left to the site."""

_VERIFIED_POLICY = Policy(reviewed=(State.FINISHED, Reason.EXIT_CODE))
_NOT_READY_RETRIES = 10
_WITH_TOKEN = (
    'BUILDKITE_AGENT_TOKEN=$(tr -d "[:space:]" <"$0") && export BUILDKITE_AGENT_TOKEN && exec "$@"'
)
_ONE_AGENT = ("--queue", "", "--spawn", "1", "--spawn-per-cpu", "0")
"""These flags override what a standing agent's configuration may set, at which the agent exits."""
_SLURM_BUILDKITE_JOB_NAME = "buildkite"
_URL = re.compile(
    rf"https?://[!-~]+?/(?P<organization>{ID})/(?P<pipeline>{ID})/builds/(?P<number>\d{{1,12}})"
    rf"[!-~]{{0,100}}#(?P<id>{ID})",
    re.ASCII,
)


@dataclass(frozen=True, slots=True)
class Launcher:
    """A launcher turns steps into jobs, according to the source's settings."""

    site: BuildkiteSettings
    cluster: Cluster
    today: date
    is_ours: Callable[[Step], bool]

    def order(self, step: Step) -> JobToSubmit:
        """Return the job to submit for a step.

        If its tags are refused, the job carries the problem.
        """
        assert step.build is not None
        site, build = self.site, step.build
        fields = self._fields(build.pipeline.slug, str(build.number), step.id, build.id)
        labels = self._labels(fields, step.web_url, step)
        basic = {
            "cluster": self.cluster.name,
            "name": f"{build.pipeline.slug}-{build.number}",
            "key": step.id,
            "group": site.group.format_map(fields),
            "labels": labels,
            "workdir": site.workdir,
            "output": site.output and site.output.format_map(fields),
            "command": site.agent_command,
        }
        variables = self._variables()
        try:
            scheduler = self.cluster.settings.scheduler
            resources = tags.resources(step.tags, step.web_url, scheduler, site)._asdict()
            if defaults := resources.pop("defaults"):
                resources["labels"] = labels | {DEFAULTS: " ".join(sorted(defaults))}
            given = basic | resources | {"command": self._command(step), "env": variables}
            request = validate(Request, given, noun="option")
        except InputError as error:
            return JobToSubmit(validate(Request, basic, noun="option"), problem=str(error))
        policy = replace(
            _VERIFIED_POLICY,
            retries=_NOT_READY_RETRIES,
            retry_on=(Reason.UPSTREAM,),
            retry_seconds=self.cluster.settings.retry_delay.total_seconds(),
        )
        return JobToSubmit(request, policy)

    def adoption(self, job: AdoptableJob, listed: Mapping[str, Step]) -> Adoption | None:
        """Return an adoption if this is a live job of slurm-buildkite's, and otherwise None.

        A job is left alone if it belongs to another organization, or if `listed` shows that its
        step belongs to another queue.
        """
        url = _URL.fullmatch(job.comment or "")
        if not url or job.name != _SLURM_BUILDKITE_JOB_NAME or job.records[-1].phase.final:
            return None
        step, site = listed.get(url["id"]), self.site
        if url["organization"] != site.organization or (step and not self.is_ours(step)):
            return None
        build_id = step.build.id if step and step.build else ""
        fields = self._fields(url["pipeline"], url["number"], url["id"], build_id)
        labels = self._labels(fields, url[0], step)
        request = AdoptRequest(key=url["id"], group=site.group.format_map(fields), labels=labels)
        return Adoption(job, request, _VERIFIED_POLICY)

    def _command(self, step: Step) -> list[str]:
        site, modules = self.site, tags.modules(step.tags)
        program, *arguments = site.agent_command
        command = [os.path.expanduser(program), *arguments]  # noqa: PTH111 (as `shell.find` does)
        command += ["start", "--acquire-job", step.id, *_ONE_AGENT]
        command += ["--name", outcomes.agent_name(site.queue, step.id)]
        command += ["--tags", f"queue={site.queue}" + (f",modules={modules}" if modules else "")]
        command += ["--config", site.agent_config] if site.agent_config else []
        if site.agent_token_file:  # The node reads it, so the tracker stores no copy.
            return ["/bin/bash", "-c", _WITH_TOKEN, site.agent_token_file, *command]
        return command

    def _variables(self) -> dict[str, str]:
        if variable := self.site.agent_token_env:
            return {"BUILDKITE_AGENT_TOKEN": credentials.read("agent token", variable, None)}
        return {}

    def _fields(self, pipeline: str, number: str, step_id: str, build_id: str) -> dict[str, str]:
        return {
            "pipeline": pipeline,
            "build_id": build_id,
            "build_number": number,
            "job_id": step_id,
            "date": self.today.isoformat(),
        }

    def _labels(self, fields: Mapping[str, str], url: str, step: Step | None) -> dict[str, str]:
        texts = {
            PIPELINE: fields["pipeline"],
            BUILD: fields["build_number"],
            "buildkite_step": step and step.name,
            "buildkite_branch": step and step.build and step.build.branch,
        }
        own = {name: printable(text, LONGEST_WORD) for name, text in texts.items() if text}
        return self.site.labels | own | {PAGE: url}
