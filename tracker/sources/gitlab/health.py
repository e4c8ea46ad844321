"""The checks of `tracker doctor` for GitLab. They change no project and no job."""

from collections.abc import Iterator
from datetime import timedelta

from tracker.clients.gitlab import Api
from tracker.core.errors import InputError, RefusedError
from tracker.sources.gitlab.registrations import Registration, Registrations, refusal
from tracker.sources.gitlab.settings import GitLabSettings


def check(api: Api, settings: GitLabSettings, registrations: Registrations, version: str) -> str:
    """Describe the source's state, or raise `InputError` with all that is wrong."""
    runners = {name: registrations.check(name, timedelta(0)) for name in settings.profiles}
    faults = [
        fault for path in settings.projects for fault in _faults(api, settings, path, runners)
    ]
    faults += [f"profile {name}: {it.fault}" for name, it in runners.items() if it.fault]
    if faults:
        raise InputError("; ".join(faults))
    found = f"the tokens have the permissions that they need; the runner is {version}"
    if offline := [name for name, runner in runners.items() if not runner.is_online]:
        found += (
            f"; but this GitLab keeps the runner of {', '.join(offline)} offline between jobs, "
            "and may fail a job that has waited for an hour"
        )
    return found


def _faults(
    api: Api, settings: GitLabSettings, path: str, runners: dict[str, Registration]
) -> Iterator[str]:
    try:
        project = api.project(path)
    except RefusedError as error:
        yield f"{path} does not exist, or the token cannot see it ({error})"
        return
    if why := refusal(project, settings):
        yield why
    if not any(runner.serves(project) for runner in runners.values()):
        yield f"no profile's runner is enabled for {path}"
    try:
        next(api.live_jobs(path), None)
        api.try_to_set_status(path)
    except RefusedError as error:
        need = "needs CI/CD turned on, and a token with the scope api and the role Maintainer"
        yield f"{path} {need} ({error})"
