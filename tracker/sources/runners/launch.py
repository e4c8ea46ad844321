"""This module builds the job that runs one runner."""

import hashlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import PurePath

from tracker.core.policy import Policy
from tracker.core.request import Request
from tracker.core.states import Reason, State
from tracker.core.validation import validate
from tracker.hosts.operations import MakeDirectory, Write
from tracker.schedulers.registry import Cluster
from tracker.sources.base import JobToSubmit
from tracker.sources.runners import labels
from tracker.sources.runners.files import RunnerFiles
from tracker.sources.runners.service import CiJob, CiService
from tracker.sources.runners.settings import Profile, RunnerSettings

_SCRIPT = (resources.files(__package__) / "runner.sh").read_text()
_DIGEST_LENGTH = 6
_POLICY = Policy(single_use=True, reviewed=(State.FINISHED, Reason.EXIT_CODE))


@dataclass(frozen=True, slots=True)
class Launcher:
    source: str
    settings: RunnerSettings[Profile]
    cluster: Cluster
    service: CiService

    def group(self, profile: str) -> str:
        return self.settings.profiles[profile].group or f"{self.source}-{profile}"

    def set_up(self, profile: str, version: str) -> str:
        """Return a digest of all that a person might change to mend a profile's runners."""
        own = _digest(self.settings.profiles[profile].model_dump(exclude_defaults=True))
        return own + _digest(self.cluster.name, self.service.arguments(profile), version)

    def has_present_profile(self, job_labels: Mapping[str, str]) -> bool:
        """Return whether a job's profile is as it was when the job was made. No host is asked."""
        own = self.settings.profiles.get(job_labels.get(labels.PROFILE, ""))
        digest = own and _digest(own.model_dump(exclude_defaults=True))
        return job_labels.get(labels.SET_UP, "")[:_DIGEST_LENGTH] == digest

    def prepare(self) -> None:
        """Write the script that the jobs are submitted with, and make their shared directory."""
        host, text = self.cluster.host, f"#!/bin/bash\n{self.service.functions}\n{_SCRIPT}"
        host.local.do(Write(self._script, text.encode()))
        host.do(MakeDirectory(self._directory))

    def order(self, waiting: CiJob, profile: str, set_up: str) -> JobToSubmit:
        """Return a runner's job. The CI job chooses its profile, and nothing else about it."""
        name = f"tracker-{os.urandom(8).hex()}"
        idle_seconds = math.ceil(self.settings.idle_timeout.total_seconds())
        own = self.settings.profiles[profile]
        given = self._options(profile) | {
            "key": name,
            "script": self._script,
            "args": (self._directory, name, idle_seconds, *self.service.arguments(profile)),
            "workdir": own.workdir or self._directory,
            "labels": own.labels | labels.of_new(waiting, profile, set_up),
        }
        purpose = f"for {waiting.name!r} of {waiting.ref.repository}"
        return JobToSubmit(validate(Request, given, noun="option"), _POLICY, purpose=purpose)

    def sample(self, profile: str) -> Request:
        """Return a job with a profile's options. Its hold excuses a missing directory for logs."""
        workdir = self.settings.profiles[profile].workdir or "/"
        given = self._options(profile) | {"command": ["true"], "workdir": workdir, "hold": True}
        return validate(Request, given, noun="option")

    def _options(self, profile: str) -> dict[str, object]:
        """Return the options of `submit` that are the same for all of a profile's jobs."""
        own = self.settings.profiles[profile]
        return own.as_options() | {
            "cluster": self.cluster.name,
            "name": f"{self.source}-{profile}",
            "group": self.group(profile),
            "scheduler_options": (*self.cluster.no_requeue_options, *own.scheduler_options),
        }

    @property
    def _directory(self) -> PurePath:
        return RunnerFiles(self.cluster.host, self.source).directory

    @property
    def _script(self) -> PurePath:
        return RunnerFiles(self.cluster.host.local, self.source).directory / "runner.sh"


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:_DIGEST_LENGTH]
