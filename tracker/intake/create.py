"""This module turns requests into pending jobs. It checks them all before it stores any."""

import hashlib
import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import PurePath

from tracker.context import Context
from tracker.core.arrays import Array
from tracker.core.errors import InputError, TrackerError
from tracker.core.job import Wish
from tracker.core.policy import NOT_THE_JOBS_FAULT, Policy
from tracker.core.request import LONGEST_WORD, SHELL, Request
from tracker.core.sizes import room_of
from tracker.core.spec import Spec
from tracker.core.states import Action, Reason, State
from tracker.hosts.base import Host, HostDownError
from tracker.hosts.operations import Stat
from tracker.intake import paths, subscriptions
from tracker.intake.catching_up.check import catch_up
from tracker.intake.dependencies import DependencyFinder
from tracker.intake.places import Places
from tracker.intake.provenance import Recorder
from tracker.intake.script_cache import ScriptCache
from tracker.intake.uploads import Taken, Uploads
from tracker.jobfiles.environments import NO_ORIGIN, EnvironmentFile
from tracker.jobfiles.scripts import Script
from tracker.reconfigure import locations
from tracker.reporters.base import JobFacts
from tracker.schedulers import registry
from tracker.schedulers.registry import Cluster
from tracker.store import leases, submissions
from tracker.store.journal import BehindError
from tracker.store.new_jobs import Added, NewJob
from tracker.store.prepared_jobs import PreparedJobs
from tracker.system import switch_group
from tracker.system.files import describe
from tracker.system.processes import user_name

SOURCE = "submit"
"""The command line and the Python API count as one source, so a key means the same in both."""
_SHARED_DIRECTORY = (
    "the tasks share their work directory, so any that write a file of the same name overwrite "
    "each other's before it is downloaded. Without --workdir, each has a directory of its own."
)


class Intake:
    """An intake prepares and stores a batch of jobs, which share one environment file."""

    def __init__(self, context: Context, source: str, *, dry_run: bool = False) -> None:
        self._source, self._is_dry_run = source, dry_run
        self._context = context
        self._submitter = context.environment
        self.environments = EnvironmentFile(context.config.state_dir, self._submitter)
        self.dependencies = DependencyFinder(context.database)
        self.uploads = Uploads(context, dry_run=dry_run)
        self._notes: dict[str, None] = {}
        self._places, self._scripts = Places(), ScriptCache()
        self._provenance = Recorder(context, context.command_line if source == SOURCE else None)
        # These are cached because the rows of a large file tend to name the same few things.
        self.cluster = cache(self._usable_cluster)
        self._origin_of = cache(paths.origin_of)

    def notes(self) -> list[str]:
        """Return the sentences that the user should read about the jobs that have been prepared."""
        return [*self._notes, *self.dependencies.notes(), *self.uploads.notes()]

    def prepare_all(self, requests: Iterable[tuple[str, Request]]) -> PreparedJobs:
        """Check the requests of one submission and return the jobs to store, or raise `InputError`.

        Each request is paired with the words by which a message refers to it, such as a line of a
        file. The words may be empty if there is only one request.
        """
        jobs = PreparedJobs()
        for where, request in requests:
            try:
                jobs.add(self.prepare(where, request), shared_text=room_of(request.env))
            except InputError as error:
                raise InputError(f"{where}: {error}" if where else str(error)) from None
        return jobs

    def prepare(self, where: str, request: Request, *, sweep_directory: str = "") -> NewJob:
        """Check a request and return the job to store, or raise `InputError`.

        Nothing of the job is stored. For rows of a sweep, `sweep_directory` names the work
        directory that they get if they need one, and the caller takes each row's uploads.
        """
        cluster, is_sweep = self.cluster(request.cluster), bool(sweep_directory)
        host = cluster.host
        script_path = host.local.expand_home(request.script) if request.script else None
        origin = self._origin_of(host.local, script_path) if script_path else NO_ORIGIN
        script = self._read_script(script_path) if script_path else None
        inherited = {} if host.is_remote else self._submitter
        native = cluster.interpret(request, script, inherited | request.env)
        if native.env:
            request = request.model_copy(update={"env": {**native.env, **request.env}})
        stored_script = str(script.home(host.state_dir)) if script else None
        argv = (
            (*(native.interpreter or script.interpreter), str(stored_script), *request.args)
            if script
            else request.command or ()
        )
        array = request.array or _parse_array(native.array)
        if is_sweep and native.array:
            raise InputError(
                "a sweep has one job for each row, but the script or a scheduler option asks for "
                "an array; remove that, and add a parameter if you need an index"
            )
        if array and not is_sweep and (request.prepare or request.cleanup) and not request.group:
            raise InputError(
                "each task would run the hooks at the same time. Build once in a job of its own, "
                "and give the array --after-ok; or put it in a --group"
            )
        after = self.dependencies.of(request)
        on_hold = request.hold or native.hold
        place = self._places.choose(
            host,
            request.workdir or native.workdir,
            sweep_directory,
            has_tasks=bool(array),
            may_be_missing=bool(after),
        )
        moves_files = host.is_remote or request.upload or request.download
        if array and request.download and host.is_remote and not place.is_own:
            self._notes[_SHARED_DIRECTORY] = None
        # An earlier job, a hook or a person may make the output's directory before the job starts.
        # For a sweep, the tracker makes it.
        starts_later = bool(
            is_sweep or after or request.prepare or on_hold or native.has_dependency
        )
        output = partial(self._places.output, cluster, place, starts_later=starts_later)
        is_moved = native.workdir and not request.workdir
        origin = origin._replace(
            directory=self._places.current_directory(host) if is_moved else None,
            stepped_array=array.stepped if array else None,
        )
        spec = Spec(
            name=request.name
            or as_name(native.name or (script.name if script else _program_name(argv))),
            argv=argv,
            workdir=place.workdir,
            environment=self.environments.add(
                request.env,
                export=request.export != "none",
                defaults=cluster.default_variables,
                origin=origin,
            ),
            script=stored_script,
            output=output(request.output or native.output),
            error=output(request.error or native.error),
            export=request.export,
            cpus=request.cpus,
            ntasks=request.ntasks,
            nodes=request.nodes,
            gpus=request.gpus,
            memory_mb=request.memory,
            time_seconds=None if request.time is None else math.ceil(request.time.total_seconds()),
            partition=request.partition,
            account=request.account,
            scheduler_options=native.options,
            realm=native.realm,
            prepare=request.prepare,
            cleanup=request.cleanup,
            require_line=request.require_line,
            require_file=tuple(map(host.expand_home, request.require_file)),
            array_shape=(len(array.indices), array.indices[0], array.indices[-1]) if array else (),
            download=request.download,
            submitted_from=self._places.current_directory(host.local) if moves_files else None,
            has_own_directory=place.is_own,
        )
        taken = Taken() if is_sweep else self.uploads.take(host, spec, request.upload, after)
        if taken.paths:
            spec = replace(spec, upload=taken.paths, upload_digests=taken.digests)
        # If the scheduler cannot, the tracker enforces an array's limit itself. A held task must
        # then wait for admission, because releasing it in the queue could exceed the limit.
        throttled = bool(array and array.limit and not cluster.limits_array(spec))
        facts = JobFacts(cluster.name, self._source, request.group, request.labels, request.notify)
        subscriptions.require_notifier(self._context, facts)
        rules = {
            "array": array,
            "group": request.group,
            "after": sorted(after.items()),
            "retries": request.retries,
            "retry_on": sorted(reason.value for reason in request.retry_on),
            "retry_memory_factor": request.retry_memory_factor,
            "retry_memory_cap": request.retry_memory_cap,
            "retry_time_factor": request.retry_time_factor,
            "retry_time_cap": request.retry_time_cap,
            "notify": request.notify,
            "uploads": taken.identities,
        }
        policy = _build_policy(request, cluster, gated=bool(after) or throttled)
        earlier_fingerprint = None
        if request.key and (request.after_ok.later_tasks or request.after_any.later_tasks):
            first_tasks = sorted(self.dependencies.of(request, whole_arrays=False).items())
            earlier_rules = rules | {"after": first_tasks}
            earlier_fingerprint = _fingerprint(cluster.name, spec, script, request, earlier_rules)
        return NewJob(
            where=where,
            key=request.key,
            cluster=cluster.name,
            owner=user_name(),
            group=request.group,
            labels=request.labels,
            spec=_hide_unsafe_name(host, spec),
            policy=policy.with_uploads() if taken.paths else policy,
            array=array,
            after=after,
            fingerprint=_fingerprint(cluster.name, spec, script, request, rules),
            earlier_fingerprint=earlier_fingerprint,
            targets=subscriptions.targets(self._context, facts),
            lane=lane_of(spec, script, native.destination),
            wish=Wish(Action.HOLD, Reason.USER, user_name()) if on_hold else None,
            provenance=self._provenance.of(host, spec, script, origin.script),
        )

    def script(self, cluster: Cluster, given: str) -> Script:
        """Return the script that a request names, as `prepare` will read it."""
        return self._read_script(cluster.host.local.expand_home(given))

    def script_of(self, spec: Spec) -> Script | None:
        """Return the script of a job that has been prepared."""
        path = PurePath(spec.script) if spec.script else None
        return self._scripts.by_digest(path.name, path.parent.name) if path else None

    def store(self, jobs: PreparedJobs) -> Added:
        """Write the jobs' files and then their rows, and return the jobs' ids."""
        self.keep_files()
        try:
            added = self._add(jobs)
        except InputError:
            self.environments.discard()
            raise
        if not added.created:
            self.environments.discard()
        return added

    def keep_files(self) -> None:
        """Write the scripts, the snapshots of the uploads and the environment file.

        Call this before storing a row that names them.
        """
        try:
            for script in self._scripts:
                script.keep(self._context.config.state_dir)
            self.uploads.keep()
            self.environments.save()
        except OSError as error:
            raise TrackerError(f"cannot write to the state folder: {describe(error)}") from error

    def _add(self, jobs: PreparedJobs) -> Added:
        context = self._context
        try:
            return submissions.add(context.database, self._source, jobs, context.now())
        except BehindError:
            catch_up(context)
            return submissions.add(context.database, self._source, jobs, context.now())

    def _usable_cluster(self, name: str | None) -> Cluster:
        cluster = registry.choose(self._context.config, self._context.clusters, name)
        try:
            cluster.check_installed()
        except HostDownError as error:
            if not cluster.host.is_remote:
                raise
            self._notes[f"jobs wait until {cluster.name} can be reached: {error}"] = None
        # The daemon itself stores a source's jobs, so they are in its group.
        if cluster.passes_on_group and not cluster.host.is_remote and self._source == SOURCE:
            self._check_group(cluster)
        if not self._is_dry_run:
            locations.claim_scheduler(self._context, cluster)
        return cluster

    def _check_group(self, cluster: Cluster) -> None:
        """Refuse the job if the daemon is in another group, and cannot switch to ours."""
        group = os.getegid()
        if problem := switch_group.obstacle(group):
            with self._context.database.read() as connection:
                daemon = leases.holders(connection).get(leases.for_cluster(cluster.name))
            if daemon and daemon.process.primary_group not in (None, group):
                raise InputError(
                    f"{daemon} cannot run the job in your present group ({group}), because "
                    f"{problem}; submit from the daemon's group, or start the daemon in this one"
                )

    def _read_script(self, given: str) -> Script:
        return self._scripts.get(given)


def _first_word(argv: tuple[str, ...]) -> str:
    """Return a command's first word. For a shell string, that is the string's and not `bash`."""
    words = argv[2].split() if argv[:2] == SHELL and argv[2:] else []
    return words[0] if words else argv[0]


def _program_name(argv: tuple[str, ...]) -> str:
    return PurePath(_first_word(argv)).name


def _hide_unsafe_name(host: Host, spec: Spec) -> Spec:
    """Rename the job to `job` if its default name could reveal a secret.

    Other users can see a job's name. The default comes from the command's first word, which may be
    `KEY=secret` or a whole quoted command.
    """
    word = _first_word(spec.argv)
    is_default = spec.name == as_name(_program_name(spec.argv))
    if not (is_default and re.search(r"[=\s]", word)):
        return spec
    with suppress(OSError):
        if (status := host.do(Stat(PurePath(spec.workdir, word)))) and status.is_executable:
            return spec
    return replace(spec, name="job")


def as_name(text: str) -> str:
    """Return the text as a valid name: printable, limited in length and never empty."""
    return "".join(c if c.isprintable() else "?" for c in text[:LONGEST_WORD]) or "job"


def _parse_array(directive: str | None) -> Array | None:
    try:
        return None if directive is None else Array.parse(directive)
    except ValueError as error:
        raise InputError(f"array: {error}") from None


def _build_policy(request: Request, cluster: Cluster, *, gated: bool) -> Policy:
    policy = Policy(
        gated=gated or bool(request.group or request.prepare or request.cleanup),
        prepare=bool(request.prepare),
        cleanup=bool(request.cleanup),
        notify=request.notify,
        reviewed=(State.FINISHED,) if request.require_line or request.require_file else (),
        downloads=bool(request.download),
        keeps_output=cluster.host.is_remote,
    )
    if not request.retries:
        return policy
    if request.retry_memory_factor and not (request.memory or cluster.reports_memory):
        raise InputError(
            f"--retry-memory-factor needs --memory on {cluster.name}, "
            "whose scheduler does not tell the tracker how much memory a job had"
        )
    time_cap = request.retry_time_cap
    return replace(
        policy,
        memory_factor=request.retry_memory_factor,
        memory_cap_mb=request.retry_memory_cap,
        time_factor=request.retry_time_factor,
        time_cap_seconds=math.ceil(time_cap.total_seconds()) if time_cap else None,
        retries=request.retries,
        retry_on=tuple(sorted({*NOT_THE_JOBS_FAULT, *request.retry_on})),
        retry_seconds=cluster.settings.retry_delay.total_seconds(),
    )


def _fingerprint(
    cluster: str, spec: Spec, script: Script | None, request: Request, rules: Mapping[str, object]
) -> str:
    """Return a digest of what the user asked for, to detect a key that is reused for another job.

    The digest is stored, so it must come out the same in every release. For that reason an option
    that is not used adds nothing to it.
    """
    argv = tuple(script.digest if script and word == spec.script else word for word in spec.argv)
    requested = replace(spec, argv=argv, script=None, environment="", realm="")
    text = replace(requested, upload_digests=()).to_json()
    if spec.has_own_directory:  # Its name is random.
        text = text.replace(PurePath(spec.workdir).name, "")
    tables = (sorted(table.items()) for table in (request.env, request.labels))
    used = (f"{name}={value}" for name, value in rules.items() if value)
    return _digest(cluster, text, *tables, *used)


def lane_of(spec: Spec, script: Script | None, destination: tuple[str | None, ...]) -> str:
    """Return the job's lane, which is two digests with a slash between them.

    The first covers what chooses the job's quotas, and the second all that a quota might refuse.
    """
    options = (spec.partition, spec.account, spec.scheduler_options)
    chosen = _lane_digest(None, spec.realm, destination or options)
    return f"{chosen}/{_lane_digest(script, *options)}"


@lru_cache(maxsize=8)
def _lane_digest(script: Script | None, *limits: object) -> str:
    return _digest(*limits, script.directives if script else ())[:12]


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
