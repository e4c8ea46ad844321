"""This module writes the tracker's options into a job's PBS resources, and keeps the others."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tracker.core.errors import InputError
from tracker.schedulers.job_options import Size

_PER_CHUNK = ("ncpus", "mpiprocs", "ompthreads", "mem", "vmem", "ngpus", "arch", "host", "vnode")
"""A job may ask for these resources without `select`, but not together with it."""
_NODES = re.compile(r"([0-9]{1,9})(?::ppn=([0-9]{1,9}))?")


class GpuNames(NamedTuple):
    """Each site chooses its own resource names for the number and the type of GPUs."""

    number: str
    type: str | None


@dataclass(slots=True)
class _Chunk:
    count: int | None
    amounts: dict[str, str]

    def __str__(self) -> str:
        return ":".join([str(self.count or 1), *map("=".join, self.amounts.items())])


def with_time(resources: Mapping[str, str], seconds: int | None) -> dict[str, str]:
    """Return the resources with this time limit. A limit of 0 leaves the limit to the queue."""
    if seconds is None:
        return dict(resources)
    conflicting = ("walltime", "min_walltime", "max_walltime")
    rest = {name: amount for name, amount in resources.items() if name not in conflicting}
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return rest | ({"walltime": clock} if seconds else {})


def with_size(resources: Mapping[str, str], size: Size, gpu: GpuNames) -> dict[str, str]:
    """Return the resources with the size written into them.

    The job's own form of request is kept if it can express the size, because some sites refuse
    `select`. Otherwise the result has a `select` statement.

    Raise `InputError` if the size cannot be combined with what the job already asks for.
    """
    rest = dict(resources)
    if not any(size):
        return rest
    if "select" not in rest and (in_form := _without_select(rest, size, gpu)) is not None:
        return in_form
    scatter = "nodes" in rest or (size.nodes or 0) > 1
    chunks = _take_chunks(rest, gpu)
    if chunks[1:] and (size.nodes or size.ntasks or size.gpus):
        raise InputError(
            "--nodes, --ntasks and --gpus cannot be spread over several kinds of chunk; "
            "change the select statement itself"
        )
    for chunk in chunks:
        _resize(chunk, size, gpu)
    return ({"place": "scatter"} if scatter else {}) | rest | {"select": "+".join(map(str, chunks))}


def _without_select(
    resources: Mapping[str, str], size: Size, gpu: GpuNames
) -> dict[str, str] | None:
    """Write the size into a request that has no `select`. Return None if that cannot be done."""
    if "nodes" in resources:
        return _resize_nodes(resources, size)
    # Tasks are spread over the cluster, unless the job has asked for CPUs on one node.
    is_spread = (size.nodes or 0) > 1 or (
        size.ntasks and not size.nodes and "ncpus" not in resources
    )
    if not resources or "place" in resources or is_spread:
        return None
    chunk = _Chunk(1, dict(resources))
    _resize(chunk, size, gpu)
    if "ompthreads" not in resources and "mpiprocs" not in chunk.amounts:
        chunk.amounts.pop("ompthreads", None)  # PBS takes it from ncpus.
    return chunk.amounts


def _resize_nodes(resources: Mapping[str, str], size: Size) -> dict[str, str] | None:
    """Write the size into a request such as `nodes=2:ppn=4`, in which `mem` is a total."""
    counted = re.fullmatch(r"([0-9]{1,9})(:[^+]*)?", resources["nodes"])
    if counted is None or size.gpus:
        return None
    count = size.nodes or int(counted[1]) or 1
    changed = {"mem": f"{size.memory_mb * count}mb"} if size.memory_mb else {}
    if size.nodes or size.ntasks or size.cpus:
        nodes = _NODES.fullmatch(resources["nodes"])
        if nodes is None or (resources.keys() - changed.keys()) & set(_PER_CHUNK):
            return None
        tasks = _divide_evenly(size.ntasks, count, "tasks") if size.ntasks else nodes[2]
        parts = [str(count), tasks and f"ppn={tasks}", size.cpus and f"cpp={size.cpus}"]
        changed["nodes"] = ":".join(str(part) for part in parts if part)
    return {**resources, **changed}


def _take_chunks(resources: dict[str, str], gpu: GpuNames) -> list[_Chunk]:
    """Remove the job's chunks from `resources`, and return them.

    PBS has three ways to ask for chunks: `select`, `nodes`, and plain resources such as `ncpus`.
    """
    if "select" in resources:
        return [_chunk(text) for text in resources.pop("select").split("+")]
    amounts = {name: resources.pop(name) for name in (*_PER_CHUNK, gpu.number) if name in resources}
    if "nodes" not in resources:
        return [_Chunk(None, amounts)]
    nodes = _NODES.fullmatch(written := resources.pop("nodes"))
    # With several nodes, the amounts would be totals in any unit, which cannot be divided here.
    if nodes is None or (amounts and int(nodes[1]) > 1):
        raise InputError(
            f"the tracker's options cannot be combined with this use of -l nodes={written}; "
            "write it as -l select="
        )
    per_node = dict.fromkeys(("ncpus", "mpiprocs"), nodes[2]) if nodes[2] else {}
    return [_Chunk(int(nodes[1]), amounts | per_node)]


def _chunk(text: str) -> _Chunk:
    """Parse a chunk such as `2:ncpus=8:mem=4gb`, whose count may be left out."""
    parts = re.split(r":(?=[\w-]+=)", text)
    count = int(parts.pop(0)) if re.fullmatch(r"[0-9]{1,9}", parts[0]) else 1
    pairs = (part.partition("=") for part in parts)
    return _Chunk(count, {name: amount for name, _, amount in pairs})


def _resize(chunk: _Chunk, size: Size, gpu: GpuNames) -> None:
    chunk.count = count = size.nodes or chunk.count or size.ntasks or 1
    amounts = chunk.amounts
    if size.ntasks:
        amounts["mpiprocs"] = str(_divide_evenly(size.ntasks, count, "tasks"))
    if size.cpus:
        amounts["ompthreads"] = str(size.cpus)
    needed = _count(amounts, "mpiprocs") * _count(amounts, "ompthreads")
    if size.cpus or (size.ntasks and needed > _count(amounts, "ncpus")):
        amounts["ncpus"] = str(needed)
    if size.memory_mb:
        amounts["mem"] = f"{size.memory_mb}mb"
    if size.gpus:
        kind, _, number = size.gpus.rpartition(":")
        amounts[gpu.number] = str(_divide_evenly(int(number), count, "GPUs"))
        if not int(number):  # The site need not have the resource at all.
            del amounts[gpu.number]
        elif kind and gpu.type:
            amounts[gpu.type] = kind
        elif kind:
            raise InputError("to ask for a type of GPU, set the cluster's gpu_type_resource")
    if not amounts:
        amounts["ncpus"] = "1"


def _divide_evenly(total: int, chunks: int, what: str) -> int:
    if total % chunks:
        raise InputError(
            f"{total} {what} cannot be spread evenly over {chunks} chunks; "
            f"give --nodes a number that divides {total}"
        )
    return total // chunks


def _count(amounts: Mapping[str, str], name: str) -> int:
    text = amounts.get(name, "1")
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise InputError(f"{name}={text}, in the job's resources, is not a number")
    return int(text)
