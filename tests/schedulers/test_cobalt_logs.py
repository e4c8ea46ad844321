"""Outcomes from cobaltlogs."""

import os
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tracker.core.records import Phase, SchedulerRecord
from tracker.core.states import Reason
from tracker.hosts import streams
from tracker.hosts.local import LocalHost
from tracker.schedulers.cobalt import logs
from tracker.system.processes import user_name

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def stamped(text, hour=12):
    return f"Sun Mar 01 {hour}:00:00 2026 +0000 (UTC) {text}\n"


def submitted(job):
    return f"Jobid: {job}\nqsub -n 1 -t 30 job.sh\n" + stamped("submitted with cwd set to: /w", 11)


def started(job, hour=12):
    start = int(NOON.replace(hour=hour).timestamp())
    lines = ["", "Command: '/w/job.sh'", "", "Environment:", "COBALT_PARTNAME=3-4", "USER=grace"]
    lines += [f"COBALT_JOBID={job}", f"COBALT_STARTTIME={start}", f"COBALT_ENDTIME={start + 1800}"]
    return "".join(stamped(line, hour) for line in lines)


def running(job, hour=12):
    return submitted(job) + started(job, hour)


def exited(code, hour=12):
    news = f"task completed normally with an exit code of {code}; initiating job cleanup"
    return stamped(f"Info: {news}", hour)


TIMED_OUT = stamped("Info: maximum execution time exceeded; initiating job termination")
KILLED = stamped("Info: user delete requested with signal SIGTERM by user grace")
DEQUEUED = stamped("Info: user delete requested; removing job from the queue")
PREEMPTED = stamped("Info: job successfully preempted")
NO_LAUNCH = stamped("ERROR: process group creation failed") + stamped("ERROR: execution failure; x")

FINISHED = (Phase.COMPLETED, None, 0)
EXIT_3 = (Phase.FAILED, Reason.EXIT_CODE, 3)
TIMEOUT = (Phase.FAILED, Reason.TIMEOUT, None)
CANCELLED = (Phase.CANCELLED, None, None)
NOT_LAUNCHED = (Phase.FAILED, Reason.SCHEDULER, None)
UNKNOWN = (Phase.FAILED, Reason.LOST, None)
AWAITED = (Phase.ENDING, None, None)


def read(name, ids):
    ((_, open_log),) = streams.open_each(LocalHost(Path.cwd()), [str(Path.cwd() / name)])
    return logs.read(open_log(), ids)


def accounts(*pieces):
    content = b"".join(piece if isinstance(piece, bytes) else piece.encode() for piece in pieces)
    Path("cobalt.log").write_bytes(content)
    return [story.to_record(user_name()) for story in read("cobalt.log", {"1", "2", "3"}).values()]


def ends(*pieces):
    return [(job.phase, job.reason, job.exit_code) for job in accounts(*pieces)]


def test_all_that_a_log_tells():
    (job,) = accounts(running(1), exited(3, hour=13))
    assert job == SchedulerRecord(
        "1",
        Phase.FAILED,
        "task completed normally with an exit code of 3; initiating job cleanup",
        Reason.EXIT_CODE,
        uid="grace",
        exit_code=3,
        hosts="3-4",
        queued_at=NOON.replace(hour=11),
        started_at=NOON,
        ended_at=NOON.replace(hour=13),
    )


@pytest.mark.parametrize(
    ("rest", "end"),
    [
        (exited(0), FINISHED),
        (exited(None), UNKNOWN),
        (TIMED_OUT, TIMEOUT),
        (TIMED_OUT + exited(0), TIMEOUT),
        (TIMED_OUT + KILLED, TIMEOUT),
        (KILLED + exited(0), CANCELLED),
        (stamped("Info: forced delete requested by user 'root'; initiating"), CANCELLED),
        (stamped("Info: pending user delete; initiating job cleanup and removal"), CANCELLED),
        (PREEMPTED + stamped("Info: user delete with signal SIGTERM requested by"), CANCELLED),
        (stamped("Info: job is in the process of exiting; user delete request ignored"), AWAITED),
        (stamped("NOTE=Info: maximum execution time exceeded"), AWAITED),
        ("2026-03-01 12:00:00,1 INFO: Resource_Prologue finished with exit code 0\n", AWAITED),
        (exited(13).partition("3;")[0], AWAITED),
        (exited(0) + exited(3), UNKNOWN),
    ],
)
def test_how_a_run_ended(rest, end):
    assert ends(running(1), rest) == [end]


@pytest.mark.parametrize(("rest", "end"), [(DEQUEUED, CANCELLED), (NO_LAUNCH, NOT_LAUNCHED)])
def test_a_job_that_never_ran_has_no_start_and_spoils_no_other(rest, end):
    log = running(1), submitted(2), rest, exited(0)
    assert ends(*log) == [FINISHED, end]
    assert accounts(*log)[1].started_at is None


def test_a_preemption_is_a_restart():
    (job,) = accounts(running(1), PREEMPTED, started(1, hour=14), exited(0, hour=14))
    assert (job.phase, job.restarts, job.started_at.hour) == (Phase.COMPLETED, 1, 14)


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        pytest.param(
            [running(1), exited(3), running(2), TIMED_OUT, running(3)],
            [EXIT_3, TIMEOUT, AWAITED],
            id="in turn",
        ),
        pytest.param(
            [running(1), submitted(2), exited(0)], [FINISHED, AWAITED], id="an end that came late"
        ),
        pytest.param(
            [running(1), TIMED_OUT, submitted(2), exited(0)],
            [TIMEOUT, AWAITED],
            id="a second line that came late",
        ),
        pytest.param(
            [submitted(1), submitted(2), started(2), exited(3), started(1), exited(0)],
            [FINISHED, EXIT_3],
            id="out of order",
        ),
        pytest.param(
            [running(1), running(2), exited(0), exited(3), running(3), exited(0)],
            [UNKNOWN, UNKNOWN, FINISHED],
            id="at once",
        ),
        pytest.param(
            [running(1), running(2, hour=14), exited(0, hour=14)],
            [AWAITED, FINISHED],
            id="an end that never came",
        ),
        pytest.param(
            [submitted(1), submitted(2), DEQUEUED, started(2), exited(0)],
            [UNKNOWN, FINISHED],
            id="one of two deleted",
        ),
        pytest.param([running(1), exited(0), submitted(1)], [AWAITED], id="an id used again"),
        pytest.param([running(11), exited(0)], [], id="another id"),
    ],
)
def test_jobs_that_share_a_log(pieces, expected):
    assert ends(*pieces) == expected


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
@given(st.binary())
def test_stray_bytes_change_nothing(junk):
    assert ends(junk, "\n", running(1), junk, "\n", exited(3).replace("\n", "\r\n")) == [EXIT_3]


def test_memory_grows_neither_with_a_line_nor_with_the_jobs():
    others = "".join(f"Jobid: {job}\n" for job in range(10, 5000))
    long_line = "x" * 2**23 + exited(0)
    Path("big.log").write_text(others + running(1) + long_line + exited(3))
    tracemalloc.start()
    (story,) = read("big.log", {"1"}).values()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert story.to_record(user_name()).exit_code == 3
    assert peak < 2**20


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_only_a_file_is_read(make):
    make("odd")
    with pytest.raises(OSError, match="odd"):
        read("odd", {"1"})
