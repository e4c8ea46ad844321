"""Sets jobs up for submission: reads what was stored for them, and writes their files."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import PurePath

from tracker.context import ClusterSession
from tracker.core.arrays import Array, whole_of
from tracker.core.errors import InputError
from tracker.core.job import JobSnapshot
from tracker.core.spec import Spec
from tracker.hosts.operations import MakeDirectory, Read, Stat, Write
from tracker.jobfiles import scripts
from tracker.jobfiles.environments import Origin
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper import Launch
from tracker.schedulers.base import Submission
from tracker.system.files import encode_text


class SetUp:
    """A `SetUp` fetches all that a batch needs at once, so that a hung mount costs one wait."""

    def __init__(self, session: ClusterSession, specs: Collection[Spec]) -> None:
        self._session, self._host = session, session.cluster.host
        self._environments = session.environments
        self._environments.fetch(spec.environment for spec in specs)
        self._scripts = self._host.local.perform(
            self._read_of(spec.script) for spec in specs if spec.script
        )
        paths = (path for spec in specs for path in self._paths_on_host(spec) if path)
        self._statuses = self._host.perform(Stat(PurePath(path)) for path in paths)

    def submission(
        self, spec: Spec, members: Sequence[JobSnapshot], limit: int | None
    ) -> Submission:
        """Write the files for one job or one array, and collect all that its adapter needs.

        Raise `InputError` or `FileNotFoundError` if the job can never run. Any other `OSError` may
        pass.
        """
        cluster, first = self._session.cluster, members[0]
        workdir = self._statuses[Stat(PurePath(spec.workdir))]
        if not (workdir and workdir.can_be_entered):
            raise InputError(
                f"the work directory {spec.workdir} no longer exists, or cannot be entered"
            )
        files = self._session.context.files(first)
        tasks = {job.array_index: job.id for job in members if job.array_index is not None}
        script = self._place_script(spec.script) if spec.script else None
        directives = cluster.directives_for(script, spec) if script else ()
        environment = self._environments[spec.environment]
        if cluster.variables.native_id:
            umask = environment.limits.get("umask", 0o077)
            setup = cluster.setup_for(spec)
            files.write_environment(environment.variables, environment.overridden, umask, setup)
        stepped = environment.origin.stepped_array
        launch = cluster.launch_for(script, spec, environment.variables)
        if launch is Launch.DIRECT:
            self._host.do(MakeDirectory(files.shared_directory))  # The default output goes there.
            batch_script = PurePath(str(spec.script))
        else:
            batch_script = files.write_wrapper(
                spec, directives, cluster.variables, tasks, stepped_array=stepped, launch=launch
            )
        is_whole_array = bool(tasks) and len(tasks) == spec.array_shape[0]
        return Submission(
            job_id=first.id,
            token=whole_of(files.token) if cluster.variables.task else files.token,
            spec=spec,
            script=script,
            wrapper=batch_script,
            launch=launch,
            origin=self._still_usable(environment.origin),
            user=self._host.user.name,
            real_workdir=PurePath(workdir.real_path),
            script_link=files.script_link,
            directives=directives,
            default_output=files.output,
            scheduler_log=files.scheduler_log,
            array=Array(tuple(tasks), limit, stepped if is_whole_array else None)
            if tasks
            else None,
            array_id=first.array_id,
            environment=environment.variables,
            overridden=environment.overridden,
            limits=environment.limits,
        )

    def _read_of(self, script: str) -> Read:
        # Text that was saved as UTF-16 can be longer as UTF-8.
        return Read(scripts.stored_copy(self._host.local.state_dir, script), 2 * scripts.LARGEST)

    def _paths_on_host(self, spec: Spec) -> list[str | None]:
        paths = [spec.workdir, spec.script]
        with suppress(OSError):  # The job's own turn reports this.
            paths.append(self._environments[spec.environment].origin.directory)
        return paths

    def _place_script(self, path: str) -> Script:
        """Return a stored script, and copy it to its path on the host unless it is there."""
        read = self._read_of(path)
        script = Script.of_copy(read.path, self._scripts[read].data)
        if self._statuses[Stat(PurePath(path))] is None:
            self._host.do(Write(PurePath(path), encode_text(script.text), is_executable=True))
        return script

    def _still_usable(self, origin: Origin) -> Origin:
        """Return the origin without the submitter's directory, if that is gone."""
        status = self._statuses[Stat(PurePath(origin.directory))] if origin.directory else None
        return origin if status and status.can_be_entered else origin._replace(directory=None)
