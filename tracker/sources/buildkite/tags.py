"""This module turns a step's agent tags into resources, in the way that slurm-buildkite does.

Anyone who opens a pull request can write the tags. Only listed names are therefore accepted, and
only with values that cannot be a path, another option or a second word.
"""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from tracker.core.errors import InputError
from tracker.sources.buildkite.settings import BuildkiteSettings, spelling

SWITCHES = ("slurm_contiguous", "slurm_exclusive", "slurm_oversubscribe")
ALLOWED = (
    *SWITCHES,
    *("slurm_time", "slurm_time_min", "slurm_nodes", "slurm_ntasks", "slurm_ntasks_per_node"),
    *("slurm_tasks_per_node", "slurm_ntasks_per_core", "slurm_ntasks_per_socket"),
    *("slurm_ntasks_per_gpu", "slurm_cpus_per_task", "slurm_cpus_per_gpu", "slurm_mincpus"),
    *("slurm_sockets_per_node", "slurm_cores_per_socket", "slurm_threads_per_core", "slurm_hint"),
    *("slurm_mem", "slurm_mem_per_cpu", "slurm_mem_per_gpu", "slurm_tmp", "slurm_distribution"),
    *("slurm_gpus", "slurm_gpus_per_task", "slurm_gpus_per_node", "slurm_gpus_per_socket"),
    *("slurm_gpu_bind", "slurm_gres", "slurm_gres_flags", "slurm_constraint", "slurm_partition"),
    *("slurm_reservation", "slurm_nodelist", "slurm_exclude"),
    *("pbs_q", "pbs_l_select", "pbs_l_place", "pbs_l_walltime", "pbs_l_nodes", "pbs_l_ncpus"),
    *("pbs_l_ngpus", "pbs_l_gpu_type", "pbs_l_mem"),
    *("sge_q", "sge_pe_smp", "sge_l_h_rt", "sge_l_h_vmem", "sge_l_mem_free", "sge_l_gpu"),
    *("lsf_q", "lsf_n", "lsf_W", "lsf_M", "lsf_gpu"),
)

_SLURM_VALUE = re.compile(r"[\w\[(][\w.,:+*&|()\[\]=@-]{0,254}", re.ASCII)
_QSUB_VALUE = re.compile(r"\w[\w.:+=@-]{0,254}", re.ASCII)
"""A value may not hold a comma, because `-l` would read what follows it as another resource."""
_MODULES = re.compile(r"( *\w[\w./+@:-]{0,199}(?= |$)){0,50} *", re.ASCII)
_GPU_COUNTS = {"gpus": None, "gpus-per-task": "ntasks", "gpus-per-node": "nodes"}
"""This maps each option that counts GPUs to the option by which its count is multiplied."""


class Resources(NamedTuple):
    scheduler_options: tuple[str, ...]
    partition: str | None
    account: str | None
    time: timedelta | None
    defaults: frozenset[str] = frozenset()
    """These settings apply to the step, and are read again just before its submission."""


def resources(
    tags: Mapping[str, str], url: str, scheduler: str, site: BuildkiteSettings
) -> Resources:
    """Return the resources that the tags ask for, or raise `InputError` if a tag is refused.

    Tags for another scheduler are ignored.
    """
    if scheduler in _READERS:
        return _READERS[scheduler](tags, url, site)
    return Resources((), site.partition, site.account, site.default_time)


def modules(tags: Mapping[str, str]) -> str:
    """Return the value of the `modules` tag, or raise `InputError` if it is unsafe.

    The check is strict because the agent splits its tags at commas, and because agent hooks tend to
    use this value unquoted.
    """
    return " ".join(_check_value("modules", tags.get("modules", ""), _MODULES).split())


def _slurm_resources(tags: Mapping[str, str], url: str, site: BuildkiteSettings) -> Resources:
    own = _allowed_options(tags, "slurm_", _SLURM_VALUE, site)
    options = {name.replace("_", "-"): value for name, value in own.items()}
    wants_gpus = _mentions_gpus(options)
    defaults = set() if "account" in options else {"account"}
    if "reservation" not in options:
        reservation = _gpu_reservation(options, site) if wants_gpus else site.reservation
        if reservation:
            options["reservation"] = reservation
            defaults.add("gpu_reservation" if wants_gpus else "reservation")
    elif options["reservation"].lower() == "false":
        del options["reservation"]
    if wants_gpus and site.gpu_type and "gres" not in options and not _gpu_type(options):
        gres = f"gpu:{site.gpu_type}:{_gpu_count(options)}"
        options = {k: v for k, v in options.items() if k not in _GPU_COUNTS} | {"gres": gres}
        defaults.add("gpu_type")
    if tags.get("exclude", "true") == "true":
        defaults.add("exclude")

    # Options without a value come last. If one needs a value, sbatch takes the next option for it.
    flags = [f"--{name}={value}" for name, value in options.items() if value.lower() != "true"]
    flags += [f"--{name}" for name, value in options.items() if value.lower() == "true"]
    requested_partition = "partition" in tags and _check_value(
        "partition", tags["partition"], _SLURM_VALUE
    )
    if not requested_partition and (_partition(site, wants_gpus) or "partition" not in options):
        defaults.add(_partition_setting(wants_gpus))
    return Resources(
        scheduler_options=(f"--comment={url}", *flags),
        partition=requested_partition or _partition(site, wants_gpus),
        account=None if "account" in options else site.account,
        time=None if "time" in options else site.default_time,
        defaults=frozenset(defaults),
    )


def _qsub_resources(
    prefix: str, time_tag: str, tags: Mapping[str, str], url: str, site: BuildkiteSettings
) -> Resources:
    """Read the tags for PBS or Grid Engine, whose options for resources have the same form."""
    options = _allowed_options(tags, prefix, _QSUB_VALUE, site)
    flags = (
        f"-l {k[2:]}={v}" if k.startswith("l_") else f"-{k.replace('_', ' ', 1)} {v}"
        for k, v in options.items()
    )
    return _with_defaults(("-m n", *flags), options, "A", time_tag, site)


def _lsf_resources(tags: Mapping[str, str], url: str, site: BuildkiteSettings) -> Resources:
    options = _allowed_options(tags, "lsf_", _QSUB_VALUE, site)
    return _with_defaults(tuple(f"-{k} {v}" for k, v in options.items()), options, "P", "W", site)


def _with_defaults(
    flags: tuple[str, ...],
    options: Mapping[str, str],
    account_tag: str,
    time_tag: str,
    site: BuildkiteSettings,
) -> Resources:
    """Add the settings' queue, account and time limit, wherever the step's options have none."""
    settings = {"q": _partition_setting(_mentions_gpus(options)), account_tag: "account"}
    return Resources(
        scheduler_options=flags,
        partition=None if "q" in options else _partition(site, _mentions_gpus(options)),
        account=None if account_tag in options else site.account,
        time=None if time_tag in options else site.default_time,
        defaults=frozenset(name for option, name in settings.items() if option not in options),
    )


_READERS: dict[str, Callable[[Mapping[str, str], str, BuildkiteSettings], Resources]] = {
    "slurm": _slurm_resources,
    "pbs": partial(_qsub_resources, "pbs_", "l_walltime"),
    "gridengine": partial(_qsub_resources, "sge_", "l_h_rt"),
    "lsf": _lsf_resources,
}


def _allowed_options(
    tags: Mapping[str, str], prefix: str, values: re.Pattern[str], site: BuildkiteSettings
) -> dict[str, str]:
    """Return the tags that have this prefix, without it. Raise `InputError` if one is refused."""
    found = {}
    for tag, value in tags.items():
        if not tag.startswith(prefix):
            continue
        name = spelling(tag)
        if name not in ALLOWED and name not in site.allow_tags:
            raise InputError(
                f"the tag {tag[:100]!r} is not allowed; the site can add it to allow_tags"
            )
        # sbatch would take the next option for the missing value.
        if value.lower() == "true" and name in ALLOWED and name not in SWITCHES:
            raise InputError(f"the tag {tag} needs a value other than true")
        found[name.removeprefix(prefix)] = _check_value(tag, value, values)
    return found


def _check_value(tag: str, value: str, pattern: re.Pattern[str]) -> str:
    if not pattern.fullmatch(value):
        raise InputError(f"the tag {tag} cannot have the value {value[:100]!r}")
    return value


def _mentions_gpus(options: Mapping[str, str]) -> bool:
    return any("gpu" in name or "gpu" in value for name, value in options.items())


def _partition(site: BuildkiteSettings, wants_gpus: bool) -> str | None:
    return (wants_gpus and site.gpu_partition) or site.partition


def _partition_setting(wants_gpus: bool) -> str:
    return "gpu_partition" if wants_gpus else "partition"


def _gpu_reservation(options: Mapping[str, str], site: BuildkiteSettings) -> str | None:
    """Return the GPU reservation, or None if the job needs too many GPUs or another type.

    Such a job would only block the reservation.
    """
    if not site.gpu_reservation or _gpu_count(options) > site.gpu_reservation_max:
        return None
    fits = not site.gpu_type or _gpu_type(options) in (None, site.gpu_type)
    return site.gpu_reservation if fits else None


def _gpu_type(options: Mapping[str, str]) -> str | None:
    """Return the GPU type in `--gres=gpu:TYPE:N`, `--gpus=TYPE:N` or a similar option, if any."""
    typed = (options.get("gres", "").partition(":")[2], *(options.get(k, "") for k in _GPU_COUNTS))
    return next((value.partition(":")[0] for value in typed if ":" in value), None)


def _gpu_count(options: Mapping[str, str]) -> int:
    def number(name: str | None) -> int:
        text = options.get(name or "", "1").rpartition(":")[2]
        if not (text.isdigit() and len(text) < 10):
            raise InputError(f"cannot count the GPUs, since --{name} is not a number")
        return int(text)

    name = next((name for name in _GPU_COUNTS if name in options), None)
    return number(name) * number(_GPU_COUNTS[name]) if name else 1
