"""This module decides which labels a profile's runners get, from the `runs-on` of the jobs.

A runner takes any job whose labels it all has. So it gets a label such as `self-hosted` only while
one of its profile's jobs asks for that, and no job that is meant for other runners could take it.
"""

from collections import defaultdict
from collections.abc import Iterable

from tracker.clients.github_actions import WorkflowJob
from tracker.sources.base import printable

_GENERAL = frozenset({"self-hosted", "linux"})
"""These labels are true of every runner, whatever its profile."""


class RunsOn:
    """What the jobs of one repository ask for."""

    def __init__(
        self,
        profiles: Iterable[str],
        jobs: Iterable[WorkflowJob] = (),
        architecture: str | None = None,
    ) -> None:
        """The `architecture` of the installed runner, such as `x64`, is a general label too."""
        self._common = _GENERAL | {architecture} if architecture else _GENERAL
        self._profiles = {name.lower(): name for name in profiles}
        self._asked = defaultdict[str, set[str]](set)
        self._general: dict[frozenset[str], WorkflowJob] = {}
        """These queued jobs have only general labels."""
        for job in (job for job in jobs if job.status == "queued"):
            labels, profile = _labels_of(job), self.profile_of(job)
            if labels and labels <= self._common:
                self._general[labels] = job
            if profile and labels - self._common <= {profile.lower()}:
                self._asked[profile] |= labels - {profile.lower()}

    def profile_of(self, job: WorkflowJob) -> str | None:
        named = _labels_of(job) & self._profiles.keys()
        return self._profiles[min(named - self._common or named)] if named else None

    def labels_for(self, profile: str) -> list[str]:
        """Return the labels with which a runner of this profile may be registered now."""
        return [profile, *(() if self._rival(profile) else sorted(self._asked[profile]))]

    def obstacle(self, job: WorkflowJob) -> str | None:
        """Say why the runners of the job's profile cannot take it, if they cannot."""
        if not (profile := self.profile_of(job)):
            return None
        more = _labels_of(job) - {profile.lower()}
        if unknown := more - self._common:
            return f"the runners of {profile} lack the label {printable(min(unknown), 40)}"
        if more and (rival := self._rival(profile)):
            return (
                f"job {rival.id}, which is for other runners, could take it; "
                f"`runs-on: {profile}` avoids that"
            )
        return None

    def _rival(self, profile: str) -> WorkflowJob | None:
        """Return a job that could take a runner with all that is asked of this profile."""
        others = (it for it in self._general.items() if self.profile_of(it[1]) != profile)
        offered = {profile.lower(), *self._asked[profile]}
        rivals = (job for labels, job in others if labels <= offered)
        return next(rivals, None)


def _labels_of(job: WorkflowJob) -> frozenset[str]:
    return frozenset(label.lower() for label in job.labels)
