"""The checks of `tracker doctor` for GitHub Actions. They change nothing."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial

from tracker.clients.github import NoPermissionError
from tracker.clients.github_actions import Actions
from tracker.core.errors import InputError, RefusedError
from tracker.sources.github_actions import jobs
from tracker.sources.github_actions.settings import GitHubActionsSettings

NEEDS_ADMINISTRATION = "the token needs the permission Administration (read and write)"


def check(api: Actions, settings: GitHubActionsSettings, version: str, now: datetime) -> str:
    """Describe the source's state, or raise `InputError` with all that is wrong."""
    faults = [fault for name in settings.repositories for fault in _faults(api, settings, name)]
    if faults:
        raise InputError("; ".join(faults))
    last_day = api.end_of_support(settings.repositories[0], version)
    if last_day and last_day <= now:
        raise InputError(
            f"runner_dir: GitHub has given no jobs to the runner {version} since "
            f"{last_day:%Y-%m-%d}; install a newer one"
        )
    until = f"gets jobs until {last_day:%Y-%m-%d}" if last_day else "has no known end of support"
    return f"the token has the permissions that it needs; the runner {version} {until}"


def _faults(api: Actions, settings: GitHubActionsSettings, repository: str) -> Iterator[str]:
    try:
        is_private = api.repository(repository).private
    except (NoPermissionError, RefusedError) as error:
        yield f"{repository} does not exist, or the token cannot see it ({error})"
        return
    if not (is_private or settings.allow_public):
        yield jobs.refusal(repository)
    trials: dict[str, Callable[[], object]] = {
        "the token needs the permission Actions (read)": lambda: next(api.runs(repository), None),
        NEEDS_ADMINISTRATION: partial(api.try_to_register, repository),
        "the token needs the permission Commit statuses (read and write)": partial(
            api.try_to_set_status, repository
        ),
    }
    for need, trial in trials.items():
        try:
            trial()
        except (NoPermissionError, RefusedError) as error:
            yield f"{repository}: {need} ({error})"
