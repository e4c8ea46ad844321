"""Hands pending jobs to their scheduler, a batch at a time. `core.handshake` has the rules."""

import time
from pathlib import Path

from tracker import log
from tracker.core import handshake
from tracker.core.evidence import Answer, Rejected, TryLater, Unclear
from tracker.core.machine import Step
from tracker.core.spec import Spec
from tracker.core.states import State
from tracker.core.tracked import Tracked
from tracker.duties import environments
from tracker.duties.context import Shift
from tracker.duties.scripts import Script
from tracker.files import describe
from tracker.schedulers import wrapper
from tracker.schedulers.base import Submission
from tracker.store import backlog, jobs

BATCH = 50
_BATCH_SECONDS = 1
"""After this long a batch is cut short, so that cancels and releases get their turn."""


def submit_batch(shift: Shift) -> bool:
    """Returns whether more jobs may be ready."""
    context = shift.context
    with context.database.read() as connection:
        ready = backlog.ready(connection, shift.cluster.name, context.now(), BATCH)

    def take_off(step: Step) -> None:
        if step.job.state is State.PENDING:  # It may have been cancelled since we looked.
            handshake.take_off(step, wrapper.new_token(), ready[step.job.id][0].realm)

    opened = jobs.update(shift.lease, list(ready), context.now(), take_off)
    in_flight = [step.job for step in opened if step.changed]

    answers: dict[int, Answer] = {}
    refused_lanes = set()
    trouble = False
    deadline = time.monotonic() + _BATCH_SECONDS
    for job in in_flight:
        if trouble or shift.stopping.is_set() or (answers and time.monotonic() > deadline):
            break
        spec, lane = ready[job.id]
        if lane in refused_lanes:
            continue
        answer = answers[job.id] = _submit(shift, job, spec)
        if isinstance(answer, TryLater | Unclear):
            log.warning("submit_unsettled", job=job.id, cluster=job.cluster, error=answer.message)
            refused_lanes.add(lane)
            trouble = isinstance(answer, Unclear) or answer.outage

    def land(step: Step) -> None:
        handshake.land(step, answers.get(step.job.id))

    jobs.update(shift.lease, [job.id for job in in_flight], context.now(), land)
    return len(ready) == BATCH or len(answers) < len(in_flight)


def _submit(shift: Shift, job: Tracked, spec: Spec) -> Answer:
    try:
        if not Path(spec.workdir).is_dir():
            return Rejected(f"the work directory {spec.workdir} no longer exists")
        submission = _prepare(shift, job, spec)
    except (FileNotFoundError, PermissionError) as error:
        return Rejected(f"cannot prepare the job: {describe(error)}")
    except OSError as error:
        return TryLater(f"cannot prepare the job: {describe(error)}", outage=True)
    except Exception as error:  # Nothing was submitted, and this job must not hold up the rest.
        return Rejected(f"cannot prepare the job: {error}")
    try:
        return shift.cluster.submit(submission)
    except Exception as error:
        log.crash("submit_crashed", job=job.id, cluster=job.cluster)
        return Unclear(f"the tracker failed while submitting: {error}")


def _prepare(shift: Shift, job: Tracked, spec: Spec) -> Submission:
    files = shift.context.files(job)
    directives = Script.read(spec.script).directives if spec.script else ()
    environment = environments.load(shift.context.config.state_dir, spec.environment)
    return Submission(
        token=job.attempt.token,
        spec=spec,
        wrapper=files.write_wrapper(spec, directives, shift.cluster.run_variable),
        directives=directives,
        default_output=files.output,
        environment=environment.variables,
        overridden=environment.overridden,
    )
