"""Sets jobs up for submission: reads what was stored for them, and writes their files."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from tracker.context import ClusterSession
from tracker.core.arrays import Array, whole_of
from tracker.core.chunks import chunks
from tracker.core.errors import InputError
from tracker.core.job import JobSnapshot
from tracker.core.spec import Spec
from tracker.hosts.base import Host
from tracker.hosts.operations import MakeDirectory, Read, Stat, Write
from tracker.jobfiles import output_patterns, scripts
from tracker.jobfiles.environments import Environment, Origin
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.sweep_array import SweepArray, Task
from tracker.jobfiles.wrapper import AttemptFiles, Launch
from tracker.schedulers.base import Submission
from tracker.schedulers.registry import Cluster
from tracker.system.files import encode_text


class Row(NamedTuple):
    """A row of a sweep has a stored spec of its own, and an index in the scheduler's array."""

    spec: str
    native_index: int


def describe(
    cluster: Cluster,
    files: AttemptFiles,
    spec: Spec,
    script: Script | None,
    environment: Environment,
    array: Array | None,
    real_workdir: PurePath,
    tasks: Mapping[int, int] | None = None,
) -> Submission:
    """Collect all that an adapter needs to submit a job or an array. No file is written.

    `tasks` is given for a native array, as in `Submission`.
    """
    launch = cluster.launch_for(script, spec, environment.variables)
    return Submission(
        job_id=files.job_id,
        token=whole_of(files.token) if tasks else files.token,
        spec=spec,
        script=script,
        wrapper=PurePath(str(spec.script)) if launch is Launch.DIRECT else files.wrapper,
        launch=launch,
        origin=environment.origin,
        user=cluster.host.user.name,
        real_workdir=real_workdir,
        script_link=files.script_link,
        directives=cluster.directives_for(script, spec) if script else (),
        default_output=files.submitted_output,
        scheduler_log=files.scheduler_log,
        array=array,
        tasks=tasks or {},
        array_id=files.array_id,
        environment=environment.variables,
        overridden=environment.overridden,
        limits=environment.limits,
    )


def environment_for(cluster: Cluster, spec: Spec, stored: Environment) -> Environment:
    """Return the environment in which a job runs. The stored one is also that of its hooks."""
    export = spec.export != "none"
    return stored.on(cluster.host, export=export, defaults=cluster.default_variables)


def read_of_script(here: Host, script: str) -> Read:
    """Return the operation that reads a script's stored copy, on the tracker's own machine."""
    # Text that was saved as UTF-16 can be longer as UTF-8.
    return Read(scripts.stored_copy(here.state_dir, script), 2 * scripts.LARGEST)


class SetUp:
    """A `SetUp` fetches all that a batch needs at once, so that a hung mount costs one wait."""

    def __init__(self, session: ClusterSession, specs: Collection[Spec]) -> None:
        self._session, self._host = session, session.cluster.host
        self._environments = session.environments
        self._environments.fetch(spec.environment for spec in specs)
        self._scripts = self._host.local.perform(
            read_of_script(self._host.local, spec.script) for spec in specs if spec.script
        )
        self._parsed: dict[str, Script] = {}
        own = {spec.workdir for spec in specs if spec.has_own_directory}
        self._made = self._host.perform(MakeDirectory(PurePath(path)) for path in own)
        paths = (path for spec in specs for path in self._paths_on_host(spec) if path)
        self._statuses = self._host.perform(Stat(PurePath(path)) for path in paths)

    def script_of(self, spec: Spec) -> Script | None:
        """Return a job's stored script, or None if it has none or that cannot be read."""
        with suppress(OSError):  # The job's own turn reports this.
            return self._stored_script(spec.script) if spec.script else None
        return None

    def submission(
        self,
        spec: Spec,
        members: Sequence[JobSnapshot],
        limit: int | None,
        rows: Mapping[int, Row] | None = None,
        *,
        is_native_array: bool,
    ) -> Submission:
        """Write the files for one job or one array, and collect all that its adapter needs.

        Raise `InputError` or `FileNotFoundError` if the job can never run. Any other `OSError` may
        pass.
        """
        cluster, first = self._session.cluster, members[0]
        if spec.has_own_directory:
            self._made.only([MakeDirectory(PurePath(spec.workdir))]).check()
        workdir = self._statuses[Stat(PurePath(spec.workdir))]
        if not (workdir and workdir.can_be_entered):
            raise InputError(
                f"the work directory {spec.workdir} no longer exists, or cannot be entered"
            )
        files = self._session.context.files(first)
        each_files = list(map(self._session.context.files, members))
        tasks = {it.index: it.job_id for it in each_files if it.index is not None}
        indices = tuple(it.native_index for it in each_files if it.native_index is not None)
        script = self._place_script(spec.script) if spec.script else None
        environment, row_loader = self._environment_of(spec), None
        if rows:
            sweep = self._place_rows(files, [(job, rows[job.id]) for job in members])
            spec, environment, row_loader = sweep.spec, sweep.environment, sweep.loader
        elif spec.sweep_name or spec.has_own_directory:
            self._make_output_directories([(job.array_index or 0, spec) for job in members])
        environment = environment._replace(origin=self._still_usable(environment.origin))
        stepped = environment.origin.stepped_array
        is_whole_array = indices == tuple(tasks) and spec.array_shape[:1] == (len(tasks),)
        array = Array(indices, limit, stepped if is_whole_array else None) if tasks else None
        submission = describe(
            cluster,
            files,
            spec,
            script,
            environment,
            array,
            PurePath(workdir.real_path),
            tasks if is_native_array else None,
        )
        if rows:
            submission = replace(submission, rows=sweep.rows)
        variables = cluster.variables if is_native_array else cluster.variables.for_lone_job()

        if variables.native_id:
            umask = environment.limits.get("umask", 0o077)
            setup = cluster.setup_for(spec)
            setup = setup._replace(keeps_umask=setup.keeps_umask or self._host.is_remote)
            files.write_environment(
                environment.variables, environment.overridden, umask, setup, variables
            )
        if submission.launch is Launch.DIRECT:
            self._host.do(MakeDirectory(files.shared_directory))  # The default output goes there.
        else:
            files.write_wrapper(
                spec,
                submission.directives,
                variables,
                tasks,
                stepped_array=stepped,
                launch=submission.launch,
                native_indices=indices,
                row_loader=row_loader,
            )
        return submission

    def _place_rows(
        self, files: AttemptFiles, rows: Sequence[tuple[JobSnapshot, Row]]
    ) -> SweepArray:
        """Write what each of a sweep's rows has to itself, and return the array that they make."""
        tasks = []
        for job, row in rows:
            spec = Spec.from_json(row.spec)
            environment = self._environment_of(spec)
            tasks.append(Task(job.array_index or 0, row.native_index, spec, environment))
        self._make_output_directories([(task.row_index, task.spec) for task in tasks])
        sweep = SweepArray(files, tasks, self._session.cluster.variables)
        for operations in chunks(list(sweep.operations())):
            self._host.perform(operations).check()
        return sweep

    def _make_output_directories(self, rows: Sequence[tuple[int, Spec]]) -> None:
        """Make the directories for the output of these rows, each of which comes with its index.

        A path that can never be made fails just the row that then cannot open its output, unless
        all the paths are like that.
        """
        starts = (
            output_patterns.known_start(pattern, spec.name, self._host.user.name, index)[0]
            for index, spec in rows
            for pattern in (spec.output, spec.error)
            if pattern
        )
        paths = sorted(set(map(output_patterns.directory_of, starts)))
        errors = []
        for operations in chunks([MakeDirectory(path, is_private=False) for path in paths]):
            outcomes = self._host.perform(operations)
            for operation in operations:
                try:
                    outcomes.only([operation]).check()
                except (PermissionError, FileExistsError, NotADirectoryError) as error:
                    errors.append(f"{operation.path}: {error.strerror}")
        if errors and len(errors) == len(paths):
            raise InputError(f"cannot make the output's directory {errors[0]}")

    def _environment_of(self, spec: Spec) -> Environment:
        return environment_for(self._session.cluster, spec, self._environments[spec.environment])

    def _paths_on_host(self, spec: Spec) -> list[str | None]:
        paths = [spec.workdir, spec.script]
        with suppress(OSError):  # The job's own turn reports this.
            paths.append(self._environments[spec.environment].origin.directory)
        return paths

    def _place_script(self, path: str) -> Script:
        """Return a stored script, and copy it to its path on the host unless it is there."""
        script = self._stored_script(path)
        if self._statuses[Stat(PurePath(path))] is None:
            self._host.do(Write(PurePath(path), encode_text(script.text), is_executable=True))
        return script

    def _stored_script(self, path: str) -> Script:
        if path not in self._parsed:
            read = read_of_script(self._host.local, path)
            self._parsed[path] = Script.of_copy(read.path, self._scripts[read].data)
        return self._parsed[path]

    def _still_usable(self, origin: Origin) -> Origin:
        """Return the origin without the submitter's directory, if that is gone."""
        status = self._statuses[Stat(PurePath(origin.directory))] if origin.directory else None
        return origin if status and status.can_be_entered else origin._replace(directory=None)
