"""This module turns calls into stored jobs, or finds the jobs that an earlier run made of them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from tracker.context import Context
from tracker.core.arrays import MAX_JOBS
from tracker.core.errors import InputError, TrackerError
from tracker.core.request import Request, RerunRequest
from tracker.functions import call_files
from tracker.functions.calls import Calls
from tracker.functions.keys import Fingerprint, Keys
from tracker.hosts.base import Host
from tracker.hosts.operations import Remove
from tracker.intake import create, job_list
from tracker.jobfiles import call_directories, output_patterns
from tracker.schedulers import registry
from tracker.status import notifiers
from tracker.store import jobs, new_jobs
from tracker.store.new_jobs import NewJob, Row
from tracker.store.prepared_jobs import PreparedJobs
from tracker.system.files import describe

_RESOURCES = RerunRequest.model_fields.keys() & Request.model_fields.keys() - {"env", "script"}


class Submitted(NamedTuple):
    ids: list[int]
    rerun_options: Mapping[str, Any] | None = None
    """If the jobs are an earlier run's, those that did not finish run again with these options."""


class Submitter:
    """A submitter has the options of one executor. Only one thread at a time may use it."""

    def __init__(
        self,
        context: Context,
        options: Mapping[str, Any],
        python: str | None,
        array_limit: int | None,
        warn: Callable[[Iterable[str]], None],
        on_stored: Callable[[Sequence[int], Sequence[NewJob]], None],
    ) -> None:
        """Check the options, or raise `InputError`."""
        self._context, self._python, self._warn = context, python, warn
        self._on_stored, self._limit = on_stored, f"%{array_limit}" if array_limit else ""
        self._options = job_list.merge(options, {})
        if own := sorted(self._options.keys() & {"script", "args", "command", "array"}):
            raise InputError(f"an executor runs functions, so it has no option {own[0]}")
        self._request = job_list.to_request({"command": ["python"]}, self._options)
        self._cluster = registry.choose(context.config, context.clusters, self._request.cluster)
        if self._host.is_remote and not python:
            raise InputError(
                f"the cluster {self._cluster.name} is on another machine, so name a Python there "
                "with python=; it must have cloudpickle, and the same version as this one"
            )
        self._outputs: set[tuple[str, str | None]] = set()
        """Earlier jobs write these files. Each pattern is paired with the name for its `%x`."""
        self._keys = None
        if key := self._request.key:
            with context.database.read() as connection:
                self._keys = Keys(key, new_jobs.keys_from(connection, create.SOURCE, key))

    @property
    def has_key(self) -> bool:
        return self._keys is not None

    @property
    def _host(self) -> Host:
        return self._cluster.host

    def submit(self, calls: Calls) -> Submitted:
        """Return a job for each chunk of the calls. After an `InputError`, nothing is stored."""
        if len(calls.chunks) > MAX_JOBS:
            raise InputError(f"a map may have at most {MAX_JOBS:,} jobs; give a larger chunksize")
        if self._keys is None:
            return self._store(calls, None, None)
        workdir = str(self._host.absolute(self._request.workdir or "."))
        fingerprint = Fingerprint.of(calls, (self._cluster.name, workdir, self._request.env))
        if ids := self._keys.attach(fingerprint):
            return self._attach(ids)
        submitted = self._store(calls, self._keys.free_key(fingerprint), fingerprint)
        self._keys.use_free_key()
        return submitted

    def _attach(self, ids: list[int]) -> Submitted:
        options = {name: self._options[name] for name in _RESOURCES & self._options.keys()}
        with self._context.database.read() as connection:
            spec = jobs.get_specs(connection, ids[:1])[ids[0]]
        # A rerun adds its scheduler options to those that the job has.
        had = self._cluster.separate_options(spec.scheduler_options)
        options["scheduler_options"] = [o for o in self._request.scheduler_options if o not in had]
        return Submitted(ids, options)

    def _store(self, calls: Calls, key: str | None, fingerprint: Fingerprint | None) -> Submitted:
        """Write the files and then the rows, so that no job is ever without its arguments."""
        host, intake = self._host, create.Intake(self._context, create.SOURCE)
        directory = call_directories.new(host, self._context.now())
        python = self._python and host.expand_home(self._python)
        own = {
            "command": call_files.command(python, directory),
            "name": self._request.name or create.as_name(calls.name),
            "key": key,
            "array": f"0-{len(calls.chunks) - 1}{self._limit}" if calls.is_array else None,
        }
        (job,) = intake.prepare_all([("", job_list.to_request(own, self._options))])
        self._warn([*intake.dependencies.notes(), *notifiers.with_bad_url(self._context, [job])])
        outputs = self._check_outputs(job)
        job = _with_calls(job, str(directory))
        is_unused = True
        try:
            try:
                call_files.write(host, directory, calls, self._python)
            except OSError as error:
                raise TrackerError(f"cannot write the arguments: {describe(error)}") from error
            is_unused = False  # After any error but a refusal, the jobs may have been stored.
            added = intake.store(
                PreparedJobs(replace(job, fingerprint=str(fingerprint or job.fingerprint)))
            )
            is_unused = not added.created  # Another copy of the program was quicker.
        except InputError:
            is_unused = True
            raise
        finally:
            if is_unused:
                with suppress(TrackerError):
                    host.perform([Remove(directory)])
        self._outputs |= outputs
        self._on_stored(added.ids, [job])
        return Submitted(added.ids)

    def _check_outputs(self, job: NewJob) -> set[tuple[str, str | None]]:
        """Return the files that later jobs would write too. Tasks may not share one at all.

        Jobs that share a file overwrite it, so that a call's error would show another's log.
        """
        outputs = set()
        for stream, pattern in (("output", job.spec.output), ("error", job.spec.error)):
            if pattern is None or pattern == os.devnull:
                continue
            letters = output_patterns.letters(pattern)
            if job.indices[1:] and letters.isdisjoint("ajJ"):
                raise InputError(
                    f"all the tasks of the map would write their {stream} to {pattern}; "
                    f"give {stream}= a name with %j"
                )
            if letters.isdisjoint("AjJ"):
                outputs.add(file := (pattern, job.spec.name if "x" in letters else None))
                if file in self._outputs:
                    shared = f"this executor's jobs overwrite each other's {stream}, {pattern}"
                    self._warn([f"{shared}; give {stream}= a name with %j."])
        return outputs


def _with_calls(job: NewJob, directory: str) -> NewJob:
    """Give a job its directory, and make an array a sweep, which is split if it is too large."""
    spec = replace(job.spec, calls=directory)
    if job.array is None:
        return replace(job, spec=spec)
    row = Row(spec.name, replace(spec, sweep_name=spec.name).to_json(), job.lane, {})
    return replace(job, spec=spec, rows=[row] * len(job.indices))
