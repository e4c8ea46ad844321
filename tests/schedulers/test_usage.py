"""Each adapter reads its scheduler's figures, and leaves unknown what was not measured."""

import io

import pytest

from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.htcondor import events
from tracker.schedulers.htcondor import usage as htcondor
from tracker.schedulers.pbs import records as pbs
from tracker.schedulers.slurm import usage as slurm

M, G = 2**20, 2**30


def row(job_id, start=0, seconds=100, **fields):
    times = {"Start": 1000 + start, "End": 1000 + start + seconds, "ElapsedRaw": seconds}
    values = {"JobID": job_id, "State": "COMPLETED", "TotalCPU": "00:00:00"} | times | fields
    return "".join(f"{values.get(name, '')}\x1f" for name in slurm.FIELDS) + "\n"


def step(job_id, total=None, largest=None, more="", **fields):
    tres = {
        "TRESUsageInTot": f"energy=0{more}" + (f",mem={total}" if total else ""),
        "TRESUsageInMax": f"mem={largest or total}" if total else "",
    }
    return row(job_id, **tres | fields)


def sacct(*rows):
    return [record.usage for record in slurm.parse("".join(rows), "0")]


def test_steps_and_tasks_are_added_up_as_seff_does():
    wide = {"NTasks": 8, "NNodes": 2, "TotalCPU": "1-02:03:04"}
    (used,) = sacct(
        row("7", AllocTRES="cpu=8,mem=32G,node=2", ReqTRES="cpu=4,mem=16G", Timelimit="UNLIMITED"),
        step("7.batch", 10 * M, TotalCPU="01:02.500"),
        step("7.0", 6 * G, "1G", seconds=50, **wide),
        step("7.1", "3072M", start=50, seconds=50),
    )
    assert (used.cpu_seconds, used.max_rss_bytes) == (93784 + 62.5, 6 * G)
    assert used.node_rss_bytes == 4 * G + 10 * M
    assert (used.cpus, used.requested_cpus, used.requested_memory_bytes) == (8, 4, 32 * G)
    assert used.time_limit_seconds is None


def test_steps_that_run_side_by_side_need_their_memory_together():
    (used,) = sacct(row("7"), step("7.batch", M), step("7.0", G), step("7.1", G, start=10))
    assert (used.max_rss_bytes, used.node_rss_bytes) == (G, 2 * G + M)


@pytest.mark.parametrize(
    "steps",
    [
        [step("7.batch")],
        [step("7.batch"), step("7.extern", M)],
        [step("7.batch", M), *(step(f"7.{n}", start=20 * n, seconds=20) for n in range(5))],
    ],
)
def test_memory_that_was_never_sampled_is_unknown(steps):
    (used,) = sacct(row("7"), *steps)
    assert (used.max_rss_bytes, used.node_rss_bytes, used.cpu_seconds) == (None, None, None)


def test_a_run_has_no_figures_until_every_step_has_reported():
    assert sacct(row("7"), row("8"), step("8.batch", M), row("8.0")) == [None, None]


@pytest.mark.parametrize("tres", ["gres/gpu:a100=2", "gres/gpu=2,gres/gpu:a100=2,gres/gpumem=0"])
def test_gpus(tres):
    busy = ",gres/gpumem=10240M,gres/gpuutil=150"
    (used,) = sacct(row("7_1", AllocTRES=tres), step("7_1.batch", M, more=busy))
    assert (used.gpus, used.gpu_type) == (2, "a100")
    assert (used.gpu_utilization, used.gpu_memory_bytes) == (0.75, 10 * G)


@pytest.mark.parametrize(
    ("raw", "joules"), [(5400, 5400), (0, None), ("", None), (2**32 - 2, None), (2**64 - 2, None)]
)
def test_energy(raw, joules):
    (used,) = sacct(row("7", ConsumedEnergyRaw=raw), step("7.batch", M))
    assert used.energy_joules == joules


def test_a_resize_and_the_components_of_a_job_are_one_run_and_a_requeue_is_two():
    found = sacct(
        *(row("7", State="RESIZING"), step("7.batch", M), row("7", start=100)),
        *(row("8+0", AllocTRES="cpu=1"), step("8+0.batch", M), row("8+1", AllocTRES="cpu=4")),
        *(row("9", State="REQUEUED"), step("9.batch", M)),
        *(row("9", start=200), step("9.batch", G, start=200)),
    )
    assert [(it.run_seconds, it.cpus, it.max_rss_bytes) for it in found] == [
        (200, None, M),
        (100, 5, M),
        (100, None, M),
        (100, None, G),
    ]


def test_output_that_is_cut_short_is_refused():
    with pytest.raises(QueryFailedError):
        sacct(row("7"), step("7.batch", M)[:20])


def test_an_htcondor_event_in_text():
    text = """005 (001.000.000) 2026-12-29 17:01:28 Job terminated.
\t(1) Normal termination (return value 0)
\t\tUsr 1 00:00:10, Sys 0 00:01:00  -  Run Remote Usage
\t\tUsr 9 00:00:00, Sys 0 00:00:00  -  Total Remote Usage
\tPartitionable Resources :    Usage  Request Allocated Assigned
\t   Cpus                 :                 2         4
\t   Gpus (Average)       :     1.50        2         2 "GPU-1,GPU-2"
\t   Memory (MB)          :      220      500       512
\t   TimeSlotBusy (s)     :    30000
...
"""
    (stretch,) = events.stretches(io.BytesIO(text.encode()), 0)
    used = htcondor.of_event(stretch.event.attributes)
    assert (used.run_seconds, used.cpu_seconds, used.gpu_utilization) == (30000, 86470, 0.75)
    assert (used.requested_cpus, used.cpus) == (2, 4)
    memory = (used.max_rss_bytes, used.requested_memory_bytes, used.memory_bytes)
    assert memory == (220 * M, 500 * M, 512 * M)


@pytest.mark.parametrize(
    ("cput", "mem", "expected"),
    [("100:00:01", "2048kb", (360001, 2 * M)), ("00:00:00", "0kb", (None, None))],
)
def test_pbs(cput, mem, expected):
    job = {"job_state": "F", "Job_Owner": "ada", "stime": "Thu Jun 19 21:27:51 2025"}
    job |= {"resources_used.cput": cput, "resources_used.mem": mem, "Resource_List.mem": "4gb"}
    used = pbs.record("7.server", job, "ada").usage
    assert (used.cpu_seconds, used.max_rss_bytes, used.memory_bytes) == (*expected, 4 * G)
