"""This module is the Python API. The command line is a thin layer over it."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, Self, TypedDict, Unpack, overload

from tracker import config as settings
from tracker.context import Context
from tracker.core.errors import InputError, TrackerError
from tracker.core.public import Adopted, ClusterHealth, Job, Progress, Replayed, Transition
from tracker.core.request import AdoptRequest, JobFilter, ResourceOverrides, as_duration
from tracker.core.states import Action
from tracker.core.validation import validate
from tracker.intake import adopt, adopt_each, create, job_list
from tracker.intake.catching_up.run import caught_up
from tracker.operations import pause
from tracker.operations.replay import replay
from tracker.reconfigure import last_good
from tracker.schedulers import registry
from tracker.status import health
from tracker.status.stuck import to_replay
from tracker.store import queries, references

PathLike = str | os.PathLike[str]
JobRef = Job | int | str
"""A job is named by a `Job`, by its id, or by text that the command line takes for a JOB."""
Duration = timedelta | float | str
"""A duration is a `timedelta`, a number of seconds, or text with a unit, such as `"2h"`."""


class Options(TypedDict, total=False):
    """These keyword arguments describe a job. They match the options of `tracker submit`."""

    command: Sequence[PathLike] | str | None
    cluster: str | None
    name: str | None
    key: str | None
    workdir: PathLike | None
    output: PathLike | None
    error: PathLike | None
    env: Mapping[str, str] | None
    export: Literal["all", "none"] | None
    labels: Mapping[str, str] | None
    hold: bool
    cpus: int | None
    ntasks: int | None
    nodes: int | None
    gpus: int | str | None
    memory: int | str | None
    time: timedelta | str | None
    partition: str | None
    account: str | None
    scheduler_options: Sequence[str]
    array: str | Iterable[int] | None
    group: str | None
    prepare: str | None
    cleanup: str | None
    retries: int
    retry_on: str | Sequence[str]
    retry_memory_factor: float | None
    retry_memory_cap: int | str | None
    retry_time_factor: float | None
    retry_time_cap: timedelta | str | None
    after_ok: JobRef | Sequence[JobRef]
    after_any: JobRef | Sequence[JobRef]
    require_line: str | Sequence[str]
    require_file: PathLike | Sequence[PathLike]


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


class Tracker:
    """A tracker submits, inspects and controls jobs. Create one with `Tracker.open`.

    Name a job by a `Job`, by its id, or as `"CLUSTER:NATIVE_ID"`. Given one job, `get`, `wait`,
    `cancel`, `hold` and `release` return one `Job`. Given several, they return a list in the same
    order. In a list, `"41-60"` stands for a range of ids, and `"last"` for your latest submission.
    A `Job` does not update itself, so call `get` for its present state.

    Methods raise `InputError` for a wrong argument, and `JobNotFoundError` for an unknown job. Both
    are subclasses of `TrackerError`.
    """

    def __init__(self, context: Context) -> None:
        """Wrap an open context. This constructor is not public; use `Tracker.open`."""
        self._context = context

    @classmethod
    def open(cls, config: PathLike | None = None) -> Self:
        """Read the settings, open the database, and return a tracker.

        `config` is the path of the settings file. Without it, the settings are found as on the
        command line. Use the tracker in a `with` block, or call `close` when you are done.
        """
        return cls(caught_up(last_good.open_context(settings.load(config))))

    def close(self) -> None:
        """Close the database. Jobs keep running."""
        self._context.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self,
        script: PathLike | None = None,
        args: Sequence[PathLike] = (),
        **options: Unpack[Options],
    ) -> Job:
        """Store a job that runs either `script` with `args`, or `command`, and return it.

        This method does not contact the scheduler. A daemon, or a call to `wait`, submits the job
        there. For an array, only the first task is returned; `submit_many` returns them all.
        """
        request = job_list.to_request({"script": script, "args": args, **options}, {})
        return self._load(create.create_jobs(self._context, [("", request)]).ids[:1])[0]

    def submit_many(
        self, jobs: Iterable[Mapping[str, Any]], **defaults: Unpack[Options]
    ) -> builtins.list[Job]:
        """Store a job for each mapping, and return every job, including each task of an array.

        A mapping has the same keys as a row of a `tracker submit --from` file, and `defaults` apply
        to every row. If any row is invalid, no job is stored.
        """
        numbered = ((f"row {number}", row) for number, row in enumerate(jobs, start=1))
        requests = ((where, job_list.to_request(row, defaults, where)) for where, row in numbered)
        return self._load(create.create_jobs(self._context, requests).ids)

    @overload
    def get(self, jobs: JobRef, /) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def get(self, jobs: Iterable[JobRef], /) -> builtins.list[Job]: ...
    def get(self, jobs: JobRef | Iterable[JobRef], /) -> Job | builtins.list[Job]:
        """Return the present state of one job, or of several.

        A range, `"last"` and the native id of an array may stand for several jobs, and must then be
        given in a list. Given alone, they raise `InputError`.
        """
        if not isinstance(jobs, Job | int | str):
            return self._load(self._resolve_ids(jobs))
        first, *others = self._resolve_ids([jobs])
        if others:
            what = "an array" if ":" in str(jobs) else f"{len(others) + 1:,} jobs"
            raise InputError(f"{jobs} is {what}; name one, such as job {first}")
        return self._load([first])[0]

    def list(
        self,
        *,
        state: str | Iterable[str] | None = None,
        cluster: str | None = None,
        group: str | None = None,
        labels: Mapping[str, str] | None = None,
        key: str | None = None,
        reason: str | Iterable[str] | None = None,
        name: str | Iterable[str] | None = None,
        sweep: JobRef | Iterable[JobRef] | None = None,
        parameters: Mapping[str, str | Iterable[str]] | None = None,
        since: datetime | Duration | None = None,
        limit: int | None = None,
    ) -> builtins.list[Job]:
        """Return the jobs that match all the given filters, oldest first.

        A job must have all the `labels` and `parameters`. Where several states, reasons, names,
        sweeps or values of a parameter are given, it must match one of them. `name` is a glob, and
        `sweep` selects all that was submitted together with a job. `since` selects jobs created
        from that time on, or at most that long ago. `limit` keeps only that many of the newest
        jobs.
        """
        criteria = {
            "state": state,
            "cluster": cluster,
            "group": group,
            "labels": labels or None,
            "key": key,
            "reason": reason,
            "name": name,
            "sweep": sweep,
            "parameters": parameters or None,
            "since": since,
            "limit": limit,
        }
        job_filter = JobFilter.parse(criteria, self._context.now)
        with self._context.database.read() as connection:
            return queries.find(connection, job_filter)

    def history(self, job: JobRef) -> builtins.list[Transition]:
        """Return the job's transitions, in the order in which they were recorded."""
        job_id = self.get(job).id
        with self._context.database.read() as connection:
            return queries.history(connection, job_id)

    @overload
    def wait(  # type: ignore[overload-overlap]
        self, jobs: JobRef, /, *, timeout: Duration | None = ..., progress: Progress | None = ...
    ) -> Job: ...
    @overload
    def wait(
        self,
        jobs: Iterable[JobRef],
        /,
        *,
        timeout: Duration | None = ...,
        progress: Progress | None = ...,
    ) -> builtins.list[Job]: ...
    def wait(
        self,
        jobs: JobRef | Iterable[JobRef],
        /,
        *,
        timeout: Duration | None = None,
        progress: Progress | None = None,
    ) -> Job | builtins.list[Job]:
        """Wait until the jobs have ended and their cleanup is over, and return them.

        A failed job raises no error, so check each job's `state`. If no daemon is running, this
        method does the daemon's work while it waits. `progress` is called with the jobs several
        times a second.

        Raise `WaitTimeoutError` if `timeout` runs out first.
        """
        from tracker.daemon import waiting

        patience = waiting.Patience(None if timeout is None else as_duration(timeout))
        if isinstance(jobs, Job | int | str):
            job = patience.retry(lambda: self.get(jobs))
            return waiting.wait(self._context, [job.id], patience, progress)[0]
        named = builtins.list(jobs)
        ids = patience.retry(lambda: self._resolve_ids(named))
        return waiting.wait(self._context, ids, patience, progress)

    @overload
    def wait_submitted(self, jobs: JobRef, /, *, timeout: Duration | None = ...) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def wait_submitted(
        self, jobs: Iterable[JobRef], /, *, timeout: Duration | None = ...
    ) -> builtins.list[Job]: ...
    def wait_submitted(
        self, jobs: JobRef | Iterable[JobRef], /, *, timeout: Duration | None = None
    ) -> Job | builtins.list[Job]:
        """Wait until the scheduler has the jobs, and return them with their native ids.

        The handshake is then over, so the jobs run even if no daemon does. A job that ends first,
        as one that is rejected does, may have no native id. If no daemon is running, this method
        does the daemon's work while it waits.

        Raise `WaitTimeoutError` if `timeout` runs out first.
        """
        from tracker.daemon import waiting

        limit = None if timeout is None else as_duration(timeout)
        return self._apply(jobs, lambda ids: waiting.wait_submitted(self._context, ids, limit))

    @overload
    def cancel(self, jobs: JobRef, /, *, timeout: Duration = ...) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def cancel(
        self, jobs: Iterable[JobRef], /, *, timeout: Duration = ...
    ) -> builtins.list[Job]: ...
    def cancel(
        self, jobs: JobRef | Iterable[JobRef], /, *, timeout: Duration = 60
    ) -> Job | builtins.list[Job]:
        """Cancel the jobs, and return them. A job that has ended is left as it is.

        The method waits up to `timeout` for the scheduler to confirm. A job whose cancel is still
        unconfirmed is returned with `Job.wish` set, and is cancelled later.
        """
        return self._request_action(Action.CANCEL, jobs, timeout)

    @overload
    def hold(self, jobs: JobRef, /, *, timeout: Duration = ...) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def hold(self, jobs: Iterable[JobRef], /, *, timeout: Duration = ...) -> builtins.list[Job]: ...
    def hold(
        self, jobs: JobRef | Iterable[JobRef], /, *, timeout: Duration = 60
    ) -> Job | builtins.list[Job]:
        """Keep the jobs from starting, and return them. A job that has started is left as it is.

        The method waits for the scheduler to confirm, as `cancel` does.
        """
        return self._request_action(Action.HOLD, jobs, timeout)

    @overload
    def release(self, jobs: JobRef, /, *, timeout: Duration = ...) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def release(
        self, jobs: Iterable[JobRef], /, *, timeout: Duration = ...
    ) -> builtins.list[Job]: ...
    def release(
        self, jobs: JobRef | Iterable[JobRef], /, *, timeout: Duration = 60
    ) -> Job | builtins.list[Job]:
        """Release the jobs from their holds, if the scheduler allows it, and return them.

        The method waits for the scheduler to confirm, as `cancel` does.
        """
        return self._request_action(Action.RELEASE, jobs, timeout)

    def adopt(
        self,
        native_ids: str | int | Iterable[str | int] | None = None,
        *,
        cluster: str | None = None,
        name: str = "*",
        all_users: bool = False,
        **options: Unpack[AdoptOptions],
    ) -> builtins.list[Job]:
        """Start to track jobs that were submitted without the tracker, and return them.

        Without `native_ids`, adopt all your jobs in the queue whose names match the glob `name`.
        `all_users` adds other users' jobs, which are read-only. A job that is already tracked keeps
        its id, and the options do not apply to it.
        """
        context, request = self._context, validate(AdoptRequest, options, noun="option")
        adapter = registry.choose(context.config, context.clusters, cluster)
        adapter.check_installed()
        if native_ids is None:
            return self._load(adopt.by_name(context, adapter, name, request, all_users=all_users))
        ids = [native_ids] if isinstance(native_ids, str | int) else native_ids
        return self._load(adopt.by_id(context, adapter, list(map(str, ids)), request))

    def adopt_each(
        self,
        native_ids: Iterable[str | int] | Mapping[str, AdoptOptions],
        *,
        cluster: str | None = None,
        **options: Unpack[AdoptOptions],
    ) -> builtins.list[Adopted]:
        """Adopt as many of these jobs as possible, and return a result for each native id.

        An id that is unknown or malformed gets an `error`, and does not affect the others. Given a
        mapping, each id has its own options, which override `options`. The number of queries does
        not depend on the number of ids.
        """
        context = self._context
        validate(AdoptRequest, options, noun="option")
        adapter = registry.choose(context.config, context.clusters, cluster)
        adapter.check_installed()
        if isinstance(native_ids, Mapping):
            wanted = [(str(id_), {**options, **own}) for id_, own in native_ids.items()]
        else:
            given = [native_ids] if isinstance(native_ids, str | int) else native_ids
            wanted = [(str(id_), {**options}) for id_ in given]
        outcomes = adopt_each.adopt_each(context, adapter, dict(wanted))
        return [
            Adopted(native_id=id_, error=outcome)
            if isinstance(outcome := outcomes[id_], TrackerError)
            else Adopted(native_id=id_, jobs=tuple(self._load(outcome)))
            for id_, _ in wanted
        ]

    def health(
        self, cluster: str | None = None, *, poll: bool = False, timeout: Duration = 60
    ) -> ClusterHealth:
        """Return a cluster's health as of its last poll. An outage raises no error.

        With `poll`, the cluster is polled first, which also brings its jobs up to date. The daemon
        does that, or else this method does. Raise `WaitTimeoutError` if the poll is not over within
        `timeout`.
        """
        context = self._context
        adapter = registry.choose(context.config, context.clusters, cluster)
        if poll:
            from tracker.daemon.poll_now import poll_now

            poll_now(context, adapter.name, as_duration(timeout))
        return health.of_cluster(context, adapter)

    def replay(
        self,
        jobs: JobRef | Iterable[JobRef] | None = None,
        /,
        *,
        stuck: bool = False,
        dry_run: bool = False,
        resubmit: bool = False,
        memory: int | str | None = None,
        time: timedelta | str | None = None,
        timeout: Duration = 60,
    ) -> builtins.list[Replayed]:
        """Ask the scheduler about the jobs, apply missed transitions, and retry dead effects.

        `stuck` keeps only the given jobs that are stuck, or selects all stuck jobs if none are
        given. `resubmit` runs failed and cancelled jobs again, with a new `memory` or `time` if
        given. `dry_run` only reports what would be done.

        The method waits up to `timeout` for the scheduler to confirm its actions, and returns one
        `Replayed` for each job.
        """
        from tracker.daemon import waiting

        context, began = self._context, self._context.now()
        overrides = validate(ResourceOverrides, {"memory": memory, "time": time}, noun="option")
        if not resubmit and overrides != ResourceOverrides():
            raise InputError("more memory or time needs resubmit")
        if jobs is None and not stuck:
            raise InputError("say which jobs to replay, or ask for those that are stuck")
        named = [jobs] if isinstance(jobs, Job | int | str) else jobs or ()
        ids = list(dict.fromkeys(job.id for job in self.get(named)))
        found = to_replay(context) if stuck else {}
        if stuck:
            ids = sorted(found if jobs is None else found.keys() & ids)
        results = replay(
            context,
            ids,
            resubmit=overrides if resubmit else None,
            dry_run=dry_run,
            bystanders=[job for job, at_fault in found.items() if not at_fault],
        )
        if not dry_run:
            changed = [result.id for result in results if result.actions]
            waiting.confirm(context, changed, began, as_duration(timeout), submit=True)
        return results

    def pause(self, name: str, /, *, reason: str | None = None) -> None:
        """Stop a cluster or a source from taking new work, until `resume` is called.

        Tracking, cancels and reports go on. If a cluster and a source share the name, write it as
        `"cluster:NAME"` or `"source:NAME"`.
        """
        pause.pause(self._context, name, reason)

    def resume(self, name: str, /) -> None:
        """Let a cluster or a source take new work again. Nothing happens if it is not paused."""
        pause.resume(self._context, name)

    def run_once(self) -> None:
        """Make one pass, as `tracker run --once` does.

        A cluster that another process is working on is skipped.
        """
        from tracker.daemon import service

        service.run(self._context, passes=1, role="command")

    def _request_action(
        self, action: Action, jobs: JobRef | Iterable[JobRef], timeout: Duration
    ) -> Job | builtins.list[Job]:
        from tracker.daemon import waiting

        limit = as_duration(timeout)
        return self._apply(
            jobs, lambda ids: waiting.ask_and_confirm(self._context, action, ids, limit)
        )

    def _apply(
        self,
        jobs: JobRef | Iterable[JobRef],
        operation: Callable[[Sequence[int]], builtins.list[Job]],
    ) -> Job | builtins.list[Job]:
        """Call `operation` with the jobs' ids, after checking that all the jobs exist.

        Return one job if one was given, and otherwise a list.
        """
        if isinstance(jobs, Job | int | str):
            return operation([self.get(jobs).id])[0]
        return operation([job.id for job in self._load(self._resolve_ids(jobs))])

    def _resolve_ids(self, jobs: Iterable[JobRef]) -> builtins.list[int]:
        with self._context.database.read() as connection:
            named = (job.id if isinstance(job, Job) else job for job in jobs)
            return [id_ for name in named for id_ in references.resolve(connection, name)]

    def _load(self, ids: Sequence[int]) -> builtins.list[Job]:
        with self._context.database.read() as connection:
            return queries.get(connection, ids)
