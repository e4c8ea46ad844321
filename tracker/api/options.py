"""This module has the types of the arguments that the Python API takes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from tracker.core.public import Job
from tracker.core.request import as_duration
from tracker.functions.future import JobFuture

PathLike = str | os.PathLike[str]
Argument = PathLike | float
"""A number, a boolean or a path is passed to the job as text."""
JobRef = Job | JobFuture[Any] | int | str
"""A job is named by a `Job`, its future, its id, or text that the command line takes for a JOB."""
Jobs = JobRef | Iterable[JobRef]
Duration = timedelta | float | str
"""A duration is a `timedelta`, a number of seconds, or text with a unit, such as `"2h"`."""
Each = Iterable[Mapping[Any, object]] | PathLike
"""A sweep's rows are dicts of parameters, or are in a file as for `--each`."""
Grid = Mapping[str, Iterable[object]]
"""A grid has a list of values for each parameter."""


class Resources(TypedDict, total=False):
    """These keyword arguments can be given when a job is submitted, and changed by a rerun."""

    cpus: int | str | None
    ntasks: int | str | None
    nodes: int | str | None
    gpus: int | str | None
    memory: int | str | None
    time: timedelta | str | None
    partition: str | None
    account: str | None
    scheduler_options: Sequence[str]
    env: Mapping[str, Argument] | None


class JobOptions(Resources, total=False):
    """These keyword arguments describe a job, whether it runs a script, a program or a function."""

    cluster: str | None
    name: str | None
    key: str | None
    workdir: PathLike | None
    output: PathLike | None
    error: PathLike | None
    export: Literal["all", "none"] | None
    labels: Mapping[str, Argument] | None
    hold: bool
    group: str | None
    prepare: str | None
    cleanup: str | None
    retries: int
    retry_on: str | Sequence[str]
    retry_memory_factor: float | None
    retry_memory_cap: int | str | None
    retry_time_factor: float | None
    retry_time_cap: timedelta | str | None
    notify: Literal["end", "fail"] | None
    after_ok: Jobs
    after_any: Jobs
    require_line: str | Sequence[str]
    require_file: PathLike | Sequence[PathLike]
    upload: PathLike | Sequence[PathLike]
    download: PathLike | Sequence[PathLike]


class Options(JobOptions, total=False):
    """These keyword arguments match the options of `tracker submit`."""

    command: Sequence[Argument] | str | None
    array: str | Iterable[int] | None


class Defaults(Options, total=False):
    """These keyword arguments of `Tracker.submit_many` apply to every row."""

    script: PathLike | None
    args: Sequence[Argument]


class AdoptOptions(TypedDict, total=False):
    """These keyword arguments of `Tracker.adopt` match the options of `tracker adopt`."""

    key: str | None
    group: str | None
    labels: Mapping[str, str]
    output: PathLike | None
    error: PathLike | None
    scheduler_log: PathLike | None
    cleanup: str | None
    read_only: bool


class Filters(TypedDict, total=False):
    """These keyword arguments select jobs, as those of `Tracker.list` do."""

    state: str | Iterable[str] | None
    cluster: str | None
    group: str | None
    labels: Mapping[str, Argument] | None
    key: str | None
    reason: str | Iterable[str] | None
    name: str | Iterable[str] | None
    sweep: Jobs | None
    parameters: Mapping[str, Argument | Iterable[Argument]] | None
    since: datetime | Duration | None


class LogOptions(TypedDict, total=False):
    """These keyword arguments of `Tracker.logs` choose a part of the output."""

    tail: int | None
    grep: str | None
    attempt: int | None
    hooks: bool
    only: Literal["output", "error"] | None


class RerunOptions(Resources, total=False):
    """These keyword arguments of `Tracker.rerun` match the options of `tracker rerun`."""

    script: PathLike | None
    same_script: bool


def as_timeout(timeout: Duration | None) -> timedelta | None:
    return None if timeout is None else as_duration(timeout)
