"""This module checks what a program asks to submit, and prepares the jobs for it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from itertools import islice
from typing import Any

from tracker.api import remarks
from tracker.api.options import Each, Grid, PathLike
from tracker.api.selection import without_futures
from tracker.core.arrays import MAX_JOBS
from tracker.core.errors import InputError
from tracker.core.request import Request, RerunRequest
from tracker.core.validation import validate
from tracker.intake import job_list, parameter_table, parameter_values, sweep_templates
from tracker.intake.create import Intake
from tracker.intake.sweep import Sweep
from tracker.store.prepared_jobs import PreparedJobs


def of_one(intake: Intake, options: Mapping[str, Any]) -> PreparedJobs:
    """Prepare one job or one array."""
    return intake.prepare_all([("", job_list.to_request(checked_options(options), {}))])


def of_rows(
    intake: Intake, rows: Iterable[Mapping[str, Any]] | PathLike, defaults: Mapping[str, Any]
) -> PreparedJobs:
    """Prepare a job for each mapping, or for each row of a file."""
    defaults = checked_options(defaults)
    if isinstance(rows, str | os.PathLike):
        return intake.prepare_all(job_list.read(*job_list.load_path(rows), defaults))
    return intake.prepare_all(_requests(rows, defaults))


def of_sweep(
    intake: Intake, options: Mapping[str, Any], each: Each | None, grid: Grid | None
) -> PreparedJobs:
    """Prepare one array, with a task for each row and each choice from the grid."""
    if each is None and grid is None:
        raise InputError("a sweep needs each, grid or both")
    given = job_list.merge(checked_options(options), {})
    limit = given.pop("array", None)  # The sweep checks this, since it has no indices.
    options = as_written(given, Request) | {"array": limit}
    if isinstance(each, str | os.PathLike):
        wanted = sweep_templates.placeholders_in(options)
        table = parameter_table.read(*job_list.load_path(each), wanted)
    else:
        table = parameter_table.ONE_EMPTY_ROW if each is None else parameter_values.table_of(each)
    if grid is not None:
        table = parameter_values.with_grid(table, grid)
    sweep = Sweep(intake, options, table)
    job = sweep.prepare()
    remarks.warn([*sweep.warnings, *sweep.notes])
    return PreparedJobs(job)


def as_written(options: Mapping[str, Any], model: type[Request | RerunRequest]) -> dict[str, Any]:
    """Return options as the command line gives them, with text wherever a placeholder may be.

    Resources can be checked only once they are filled in. All other options are checked here.
    """
    given = {name: value for name, value in options.items() if value is not None}
    resources = {name: given.pop(name) for name in sweep_templates.RESOURCES if name in given}
    checked = validate(model, given, noun="option")
    for name, value in resources.items():
        resources[name] = parameter_values.as_text(value) if isinstance(value, timedelta) else value
    texts = {name: value for name, value in checked if name in given and _is_text(value)}
    return given | resources | texts


def _is_text(value: object) -> bool:
    """Return whether a checked value is text, or a list or a table of texts."""
    parts = value.values() if isinstance(value, dict) else value
    return isinstance(parts, Iterable) and all(isinstance(part, str) for part in parts)


def _requests(
    rows: Iterable[Mapping[str, Any]], defaults: Mapping[str, Any]
) -> Iterator[tuple[str, Request]]:
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, Mapping):
            raise InputError(f"row {number}: should be a dict of options")
        given = {name: it for name, it in row.items() if not parameter_values.is_missing(it)}
        yield (
            (where := f"row {number}"),
            job_list.to_request(_without_futures(given), defaults, where),
        )


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with each iterator as a list, because every row must get all of it."""
    return {
        name: list(islice(value, MAX_JOBS + 1)) if isinstance(value, Iterator) else value
        for name, value in _without_futures(options).items()
    }


def _without_futures(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with the job of each future that a dependency names."""
    named = ((name, options.get(name)) for name in ("after_ok", "after_any"))
    dependencies = {name: it for name, it in named if not isinstance(it, str | None)}
    return {**options, **{name: without_futures(it) for name, it in dependencies.items()}}
