"""This module stores the jobs that a source wants to submit.

A job that cannot be run is stored too, and fails at once, so that it does not hold up the others.
"""

from collections.abc import Sequence
from dataclasses import replace

from tracker.context import Context
from tracker.core.errors import InputError
from tracker.core.policy import Policy
from tracker.core.request import Request
from tracker.core.states import Reason
from tracker.hosts.base import Host
from tracker.hosts.operations import MakeDirectory
from tracker.intake.create import Intake
from tracker.jobfiles import output_patterns
from tracker.lifecycle.events import Event
from tracker.sources.base import JobToSubmit
from tracker.store import jobs, new_jobs
from tracker.store.leases import Lease
from tracker.store.new_jobs import NewJob
from tracker.system.files import describe

_REJECTED_COMMAND = ("/bin/sh", "-c", 'echo "$0" >&2; exit 125')
"""A rejected job has this command, so that replaying it runs nothing that the source asked for."""


def store_jobs(context: Context, lease: Lease, source: str, wanted: Sequence[JobToSubmit]) -> None:
    """Store each job whose key is new, and fail as `rejected` any that cannot be run.

    Raise `InputError` if the fault lies with the site, because it would fail every job alike.
    """
    if not wanted:
        return
    intake = Intake(context, source)
    _make_output_directories(context.sources[source].cluster.host, wanted)
    prepared = [_prepare(intake, to_submit) for to_submit in wanted]
    intake.keep_files()
    for batch in lease.batches(prepared):
        with lease.write() as connection:
            known = new_jobs.known_keys(connection, source, [str(job.key) for job, _ in batch])
            unknown = [(job, problem) for job, problem in batch if job.key not in known]
            new = [job for job, _ in unknown]
            ids = new_jobs.insert(connection, source, new, context.now()).ids
            problems = {
                id_: problem for id_, (_, problem) in zip(ids, unknown, strict=True) if problem
            }
            updates = jobs.begin_updates(connection, list(problems), context.now())
            for update in updates:
                update.fire(Event("fail", Reason.REJECTED, problems[update.job.id]))
            jobs.write(connection, updates)
            new_jobs.wake_workers(connection, new)
        jobs.log_transitions(updates)


def _prepare(intake: Intake, to_submit: JobToSubmit) -> tuple[NewJob, str | None]:
    """Return the job and None, or else a placeholder job and the reason why it cannot be run."""
    request, policy, problem, _ = to_submit
    if problem is None:
        try:
            job = intake.prepare("", request)
            if job.array:
                raise InputError("its scheduler options ask for an array")
            own = job.policy
            policy = replace(policy, gated=own.gated, prepare=own.prepare, cleanup=own.cleanup)
            return replace(job, policy=policy), None
        except InputError as error:
            problem = str(error)
    kept = request.model_dump(include={"cluster", "name", "key", "labels", "workdir", "output"})
    if policy.single_use:  # Its source answers a refusal by stopping only the profile at fault.
        kept |= {"workdir": "/", "output": None}
    job = intake.prepare("", Request(**kept, command=(*_REJECTED_COMMAND, problem)))
    return replace(job, policy=Policy(single_use=policy.single_use)), problem


def _make_output_directories(host: Host, wanted: Sequence[JobToSubmit]) -> None:
    outputs = (host.absolute(job.request.output) for job in wanted if job.request.output)
    plain = (path.parent for path in outputs if not output_patterns.has_fields(str(path.parent)))
    try:
        host.perform(MakeDirectory(directory, is_private=False) for directory in plain).check()
    except OSError as error:
        raise InputError(f"cannot make the directory for logs: {describe(error)}") from None
