"""This module turns the tracker's resource options into bsub's.

LSF refuses a second `span` or `rusage` section, so the tracker's are merged with the job's own.
"""

import math
import re

from tracker.core.errors import InputError
from tracker.schedulers.job_options import Size
from tracker.schedulers.lsf import syntax
from tracker.schedulers.lsf.settings import LsfSettings
from tracker.schedulers.lsf.syntax import Options

_SET_BY = {
    "cpus": "-n",
    "ntasks": "-n",
    "gpus": "-gpu",
    "memory_mb": "-M",
    "time_seconds": "-W",
    "partition": "-q",
    "account": "-P",
}


def with_size(options: Options, size: Size, site: LsfSettings) -> Options:
    """Return the options with the size on top. Raise `InputError` if that cannot be asked for."""
    if size.cpus or size.ntasks or size.nodes:
        options = _with_slots(options, size)
    if size.memory_mb:
        options = _with_memory(options, size.memory_mb, site)
    if size.gpus:
        options = _with_gpus(options, size.gpus, size.nodes or 1)
    if size.time_seconds is not None:
        limit = {"-W": (str(math.ceil(size.time_seconds / 60)),)} if size.time_seconds else {}
        options = {**syntax.without(options, "-W"), **limit}
    return options


def set_by(options: Options) -> dict[str, str]:
    """Map each resource of a spec that these options set to the flag that sets it."""
    return {name: flag for name, flag in _SET_BY.items() if flag in options}


def _with_slots(options: Options, size: Size) -> Options:
    """Ask for a slot for each CPU of each task, and keep a task's slots on one node."""
    cpus = size.cpus or 1
    keeps_slots = "-n" in options and not (size.cpus or size.ntasks)
    tasks = _slots(options) if keeps_slots else size.ntasks or size.nodes or 1
    options = {**options, "-n": (str(cpus * tasks),)}
    if size.nodes == 1 or tasks == 1 == (size.nodes or 1):
        return _with_section(options, "span", "hosts=1")
    if size.nodes:
        on_each = math.ceil(tasks / size.nodes)
        if math.ceil(tasks / on_each) != size.nodes:
            raise InputError(
                f"LSF gives each node as many tasks as the first, so it cannot spread {tasks} "
                f"over {size.nodes} nodes; make --ntasks a multiple of --nodes"
            )
        return _with_section(options, "span", f"ptile={on_each * cpus}")
    if cpus > 1 and not _section(options, "span"):
        return _with_section(options, "span", f"block={cpus}")
    return options


def _with_memory(options: Options, megabytes: int, site: LsfSettings) -> Options:
    """Reserve and limit a node's memory. The unit is written, since its default differs by site."""
    tile = re.search(r"ptile=(\d{1,9})", _section(options, "span"), re.ASCII)
    share = math.ceil(megabytes / max(1, int(tile[1]) if tile else _slots(options)))
    own = _section(options, "rusage")
    if "||" in own:
        raise InputError("--mem cannot be added to a rusage with alternatives; write it in -R")
    # Commas separate the groups that have a duration of their own, and colons a group's parts.
    others = re.sub(r"(?<!\w)mem\s*=[^:,]*:?", "", own).split(",")
    groups = [f"mem={share if site.memory_per_slot else megabytes}MB"]
    groups += [it.strip(" :") for it in others if re.search(r"\b(?!duration|decay)\w+\s*=", it)]
    limit = f"{share if site.memory_limit_per_slot else megabytes}MB"
    return {**_with_section(options, "rusage", ",".join(groups)), "-M": (limit,)}


def _with_gpus(options: Options, gpus: str, nodes: int) -> Options:
    model, _, count = gpus.rpartition(":")
    if int(count) % nodes:
        raise InputError(f"LSF counts GPUs for each node, and {nodes} cannot share {count}")
    if not int(count):
        return syntax.without(options, "-gpu")
    chosen = {"num": int(count) // nodes} | ({"gmodel": model} if model else {})
    own = syntax.value(options, "-gpu").split(":")
    kept = [part for part in own if part.partition("=")[0].strip() not in ("", "-", *chosen)]
    return {**options, "-gpu": (":".join([*(f"{k}={v}" for k, v in chosen.items()), *kept]),)}


def _slots(options: Options) -> int:
    """Return the fewest slots that `-n MIN[,MAX]` allows."""
    fewest = re.match(r"[1-9]\d{0,8}", syntax.value(options, "-n"), re.ASCII)
    return int(fewest[0]) if fewest else 1


def _section(options: Options, name: str) -> str:
    """Return what is between the brackets of a section of `-R`, such as `span[hosts=1]`."""
    found = _pattern(name).search(" ".join(options.get("-R", ())))
    return found[1] if found else ""


def _with_section(options: Options, name: str, content: str) -> Options:
    own = options.get("-R", ())
    if any("{" in text for text in own):
        raise InputError(
            f"the tracker cannot add {name}[{content}] to a compound -R; "
            "ask for the slots and the memory there alone"
        )
    others = (_pattern(name).sub("", text).strip() for text in own)
    return {**options, "-R": (*filter(None, others), f"{name}[{content}]")}


def _pattern(section: str) -> re.Pattern[str]:
    return re.compile(rf"\b{section} ?\[([^][]*)\]")
