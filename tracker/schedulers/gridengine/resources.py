"""This module turns the tracker's resource options into qsub's, with the site's names for them."""

import math
from collections.abc import Iterator

from tracker.core.errors import InputError
from tracker.schedulers.gridengine import values
from tracker.schedulers.gridengine.settings import GridEngineSettings
from tracker.schedulers.gridengine.syntax import Option, Options
from tracker.schedulers.job_options import Size


def with_size(options: Options, size: Size, site: GridEngineSettings) -> Options:
    """Return the options with the size on top. Raise `InputError` if that cannot be asked for."""
    if size.nodes not in (None, 1):
        raise InputError(
            "Grid Engine's parallel environment decides how many nodes a job has; "
            "use --ntasks in place of --nodes"
        )
    options = _with_slots(options, size, site)
    if size.time_seconds == 0:  # The limit is left to the queue.
        options = _without_request(options, "h_rt")
    if size.gpus and not int(size.gpus.rpartition(":")[2]):
        options = _without_request(options, site.gpu_resource)
    parallel = options.last("-pe")
    # A range of slots, such as 4-8, must be enough at its lower end.
    slots = (parallel and values.whole_number(parallel.values[1])) or 1
    requests = ",".join(_requests(size, slots, site))
    return options.then(Options((Option("-l", (requests,)),))) if requests else options


def set_by(options: Options, site: GridEngineSettings) -> dict[str, str]:
    """Map each resource of a spec that these options set to the option that sets it."""
    names = {"h_rt": "time_seconds", site.memory_resource: "memory_mb", site.gpu_resource: "gpus"}
    requested = (name for text in options.values("-l") for name in values.pairs(text))
    found = {names[name]: f"-l {name}" for name in requested if name in names}
    flags = {"cpus": "-pe", "ntasks": "-pe", "partition": "-q", "account": "-A"}
    return found | {name: flag for name, flag in flags.items() if options.values(flag)}


def _with_slots(options: Options, size: Size, site: GridEngineSettings) -> Options:
    """Ask for a slot for each CPU of each task, in the job's own parallel environment if any."""
    slots, name = (size.cpus or 1) * (size.ntasks or 1), options.value("-pe")
    if not (size.cpus or size.ntasks) or (slots == 1 and name is None):
        return options
    may_span_nodes = (size.ntasks or 1) > 1 and size.nodes is None
    name = name or (may_span_nodes and site.mpi_environment) or site.parallel_environment
    return options.then(Options((Option("-pe", (name, str(slots))),)))


def _without_request(options: Options, name: str) -> Options:
    """Return the options with one resource taken out of each `-l`."""
    kept = []
    for option in options.items:
        if option.flag != "-l":
            kept.append(option)
        elif rest := [it for it in option.values[0].split(",") if name not in values.pairs(it)]:
            kept.append(option._replace(values=(",".join(rest),)))
    return Options(tuple(kept))


def _requests(size: Size, slots: int, site: GridEngineSettings) -> Iterator[str]:
    if size.time_seconds:
        yield f"h_rt={size.time_seconds}"
    if size.memory_mb:
        share = math.ceil(size.memory_mb / slots) if site.memory_per_slot else size.memory_mb
        yield f"{site.memory_resource}={share}M"
    kind, _, count = (size.gpus or "0").rpartition(":")
    if gpus := int(count):
        if site.gpus_per_slot and gpus % slots:
            raise InputError(f"GPUs are counted for each slot, and {slots} cannot share {gpus}")
        yield f"{site.gpu_resource}={gpus // slots if site.gpus_per_slot else gpus}"
        if kind and not site.gpu_type_resource:
            raise InputError(f"to ask for the GPU type {kind}, set the cluster's gpu_type_resource")
        if kind:
            yield f"{site.gpu_type_resource}={kind}"
