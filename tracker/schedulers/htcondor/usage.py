"""This module reads what a run used, from its job's ad or from the event that ends it."""

import re

from tracker.core.usage import MEGABYTE, Usage
from tracker.schedulers.htcondor.attributes import Attributes

ATTRIBUTES = (
    *("RemoteUserCpu", "RemoteSysCpu", "ResidentSetSize_RAW", "ResidentSetSize"),
    *("MemoryProvisioned", "RequestCpus", "RequestMemory", "RequestGPUs"),
    *("GPUsAverageUsage", "GPUsMemoryUsage"),
)

_CPU_TIME = re.compile(r"(?:Usr|Sys) (\d{1,6}) (\d\d):(\d\d):(\d\d)", re.ASCII)
_SAMPLED_AFTER = 20
_START_UP_BYTES = 32 * MEGABYTE
"""A run of under `_SAMPLED_AFTER` seconds that shows less than this was sampled only at its start.

HTCondor reports that first sample as the peak, whatever the run went on to use.
"""


def of_ad(ad: Attributes, seconds: float | None) -> Usage:
    """Return the figures of a job's last run, which took this long."""
    times = [
        time for name in ("remoteusercpu", "remotesyscpu") if (time := ad.amount(name)) is not None
    ]
    kilobytes = ad.amount("residentsetsize_raw") or ad.amount("residentsetsize")
    return _usage(
        ad,
        seconds,
        cpu_seconds=sum(times) if times else None,
        rss_bytes=round(kilobytes * 1024) if kilobytes else None,
        memory_bytes=_bytes(ad, "memoryprovisioned"),
        busy_gpus=ad.amount("gpusaverageusage"),
    )


def of_event(event: Attributes) -> Usage:
    """Return the figures in the event of a termination or an eviction."""
    times = [list(map(int, time)) for time in _CPU_TIME.findall(event.text("runremoteusage") or "")]
    cpu_seconds = sum(((days * 24 + hours) * 60 + m) * 60 + s for days, hours, m, s in times)
    return _usage(
        event,
        event.amount("timeslotbusyusage"),
        cpu_seconds=cpu_seconds if times else None,
        rss_bytes=_bytes(event, "memoryusage"),
        memory_bytes=_bytes(event, "memory"),
        busy_gpus=event.amount("gpususage"),
    )


def _usage(
    ad: Attributes,
    seconds: float | None,
    *,
    cpu_seconds: float | None,
    rss_bytes: int | None,
    memory_bytes: int | None,
    busy_gpus: float | None,
) -> Usage:
    given, is_short = ad.allocation, (seconds or 0) < _SAMPLED_AFTER
    return Usage(
        run_seconds=seconds,
        cpu_seconds=cpu_seconds if cpu_seconds or not is_short else None,
        max_rss_bytes=None if is_short and (rss_bytes or 0) < _START_UP_BYTES else rss_bytes,
        gpu_utilization=busy_gpus / given.gpus if given.gpus and busy_gpus is not None else None,
        gpu_memory_bytes=_bytes(ad, "gpusmemoryusage"),
        cpus=given.cpus,
        gpus=given.gpus,
        memory_bytes=memory_bytes,
        requested_cpus=ad.number("requestcpus"),
        requested_gpus=ad.number("requestgpus"),
        requested_memory_bytes=_bytes(ad, "requestmemory"),
    )


def _bytes(ad: Attributes, name: str) -> int | None:
    megabytes = ad.amount(name)
    return round(megabytes * MEGABYTE) if megabytes else None
