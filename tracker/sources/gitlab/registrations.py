"""This module checks how each profile's runner is set up in GitLab.

GitLab alone decides which jobs a runner gets. So only its settings there keep strangers' jobs, and
those that ask for other resources, out of a profile's allocations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from tracker.clients.gitlab import Api, Place, Runner
from tracker.core.errors import InputError, RefusedError
from tracker.sources.gitlab.settings import GitLabSettings

_UNLESS_ALLOWED = "and is not served unless allow_public is true"


@dataclass(frozen=True, slots=True)
class Registration:
    """What is known about one profile's runner."""

    fault: str | None = None
    """Why the runner must not be started."""
    is_online: bool = True
    needs_protected_ref: bool = False
    reach: tuple[str, ...] | None = None
    """The paths of the projects or groups whose jobs it takes, or None for all."""

    def serves(self, project: Place) -> bool:
        return self.reach is None or f"{project.path}/".startswith(
            tuple(f"{path}/" for path in self.reach)
        )


def refusal(place: Place, settings: GitLabSettings) -> str | None:
    """Say why a project or a group must not be served. Any user may fork an internal project."""
    if settings.allow_public or place.visibility == "private":
        return None
    return f"{place.path} is {place.visibility}, {_UNLESS_ALLOWED}"


class Registrations:
    """Each check also keeps the runner online, without which its jobs would fail after an hour."""

    def __init__(self, api: Api, settings: GitLabSettings, now: Callable[[], datetime]) -> None:
        self._api, self._settings, self._now = api, settings, now
        self._latest: dict[str, Registration] = {}
        self._passed: dict[str, tuple[str, datetime]] = {}
        """The token and the time of each profile's last check, if that found no fault."""

    def latest(self, profile: str) -> Registration:
        return self._latest.get(profile, Registration())

    def check(self, profile: str, max_age: timedelta) -> Registration:
        """Ask GitLab, unless it has found no fault with the same token within `max_age`."""
        now, (passed, passed_at) = self._now(), self._passed.get(profile, (None, None))
        try:
            token = self._settings.profiles[profile].runner_token()
        except InputError as error:
            found = Registration(fault=str(error))
        else:
            if token == passed and passed_at and now - max_age < passed_at <= now:
                return self._latest[profile]
            found = self._inspect(profile, token)
        self._latest[profile] = found
        if found.fault:
            self._passed.pop(profile, None)
        else:
            self._passed[profile] = token, now
        return found

    def _inspect(self, profile: str, token: str) -> Registration:
        try:
            if (runner_id := self._api.verify(token)) is None:
                return Registration(fault="the runner token is wrong, expired or revoked")
            runner = self._api.runner(runner_id)
            groups = [self._api.group(group.id) for group in runner.groups]
            projects = [project.path_with_namespace for project in runner.projects]
            # Each poll looks at the projects that the settings name.
            others = [self._api.project(p) for p in projects if not self._settings.listed_as(p)]
        except RefusedError as error:
            need = "the API token needs the role Maintainer, or Owner for a group's runner"
            return Registration(fault=f"cannot read the runner's settings: {error}; {need}")
        is_for_all = runner.runner_type == "instance_type"
        reach = None if is_for_all else (*projects, *(group.path for group in groups))
        if fault := _mismatch(runner, profile) or self._exposure(reach, [*groups, *others]):
            return Registration(fault=f"GitLab's runner #{runner.id} {fault}")
        return Registration(
            is_online=runner.status == "online",
            needs_protected_ref=runner.access_level == "ref_protected",
            reach=reach,
        )

    def _exposure(self, reach: tuple[str, ...] | None, places: list[Place]) -> str | None:
        """Say how strangers' jobs could reach a runner, unless the settings allow that."""
        if reach is None and not self._settings.allow_public:
            return "takes every project's jobs, and is not used unless allow_public is true"
        if reach == ():
            return "belongs to no project or group of which the API token's user is a member"
        refusals = filter(None, (refusal(place, self._settings) for place in places))
        return next((f"takes jobs that it must not: {why}" for why in refusals), None)


def _mismatch(runner: Runner, profile: str) -> str | None:
    """Say why a runner would not take exactly the jobs that name its profile."""
    if runner.paused:
        return "is paused"
    if runner.tag_list != (profile,):
        return f"must have the tag {profile}, and no other"
    return "must not run untagged jobs" if runner.run_untagged else None
