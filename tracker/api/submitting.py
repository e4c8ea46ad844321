"""This module has the methods of `Tracker` that submit jobs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from tracker.api import remarks, requests
from tracker.api.base import Base
from tracker.api.options import Argument, Defaults, Each, Grid, Options, PathLike
from tracker.core.errors import InputError
from tracker.core.public import Job, WholeArray
from tracker.intake.create import SOURCE, Intake
from tracker.status import notifiers
from tracker.store.prepared_jobs import PreparedJobs


class Submitting(Base):
    def submit(
        self,
        script: PathLike | None = None,
        args: Sequence[Argument] = (),
        **options: Unpack[Options],
    ) -> Job:
        """Store a job that runs either `script` with `args`, or `command`, and return it.

        This method does not contact the scheduler. A daemon, or a call to `wait`, submits the job
        there. For an array, the result is the first task. Its `tasks` are all of them, and in
        `after_ok` or `after_any` it stands for them all.
        """
        intake = Intake(self._context, SOURCE)
        jobs = self._store(intake, requests.of_one(intake, _with_script(script, args, options)))
        return jobs[0] if jobs[0].array_id is None else WholeArray.of(jobs)

    def submit_many(
        self, jobs: Iterable[Mapping[Any, Any]] | PathLike, **defaults: Unpack[Defaults]
    ) -> list[Job]:
        """Store a job for each mapping, and return every job, including each task of an array.

        A mapping has the same keys as a row of a `tracker submit --from` file, and `jobs` may also
        be the path of such a file. `defaults` apply to every row. If any row is invalid, no job is
        stored.
        """
        intake = Intake(self._context, SOURCE)
        return self._store(intake, requests.of_rows(intake, jobs, defaults))

    def submit_sweep(
        self,
        script: PathLike | None = None,
        args: Sequence[Argument] = (),
        *,
        each: Each | None = None,
        grid: Grid | None = None,
        **options: Unpack[Options],
    ) -> list[Job]:
        """Store a job for each set of parameters, as one array, and return the jobs in order.

        `each` has a dict of parameters for each job, or is the path of a table. `grid` has a list
        of values for each parameter, and gives every combination of them, with each row of `each`.
        `{name}` stands for a job's value in its arguments, name, output, variables, checks and
        resources. None and NaN become empty text.
        """
        intake, given = Intake(self._context, SOURCE), _with_script(script, args, options)
        return self._store(intake, requests.of_sweep(intake, given, each, grid))

    def preview(
        self,
        script: PathLike | None = None,
        args: Sequence[Argument] = (),
        *,
        rows: Iterable[Mapping[Any, Any]] | PathLike | None = None,
        each: Each | None = None,
        grid: Grid | None = None,
        **options: Unpack[Options],
    ) -> list[str]:
        """Return the lines of `tracker submit --dry-run`: the jobs, and the scheduler's commands.

        Nothing is stored. The arguments are those of `submit` or `submit_sweep`. For
        `submit_many`, give its jobs as `rows`.
        """
        from tracker.operations import preview

        intake = Intake(self._context, SOURCE, dry_run=True)
        given = _with_script(script, args, options)
        if each is None and grid is None:
            jobs = (
                requests.of_one(intake, given)
                if rows is None
                else requests.of_rows(intake, rows, given)
            )
        elif rows is None:
            jobs = requests.of_sweep(intake, given, each, grid)
        else:
            raise InputError("rows cannot be combined with each or grid")
        remarks.warn(intake.notes())
        return [line for line, _ in preview.lines(intake, jobs)]

    def _store(self, intake: Intake, jobs: PreparedJobs) -> list[Job]:
        remarks.warn([*intake.notes(), *notifiers.with_bad_url(self._context, jobs.kinds)])
        added = intake.store(jobs)
        self._unsent.add(added.ids, jobs.kinds)
        self._unsent.warn_if_interactive()
        remarks.warn(
            f"job {job_id} has this key already, and depends on only the first task of the array. "
            "To wait for all the tasks, submit it with a new key."
            for job_id in added.with_fewer_dependencies[:1]
        )
        return self._load(added.ids)


def _with_script(
    script: PathLike | None, args: Sequence[Argument], options: Options
) -> dict[str, Any]:
    return {"script": script, "args": args, **options}
