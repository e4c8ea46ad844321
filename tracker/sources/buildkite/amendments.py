"""This module gives a step's job the site's present settings, just before it is submitted."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from tracker.core import hostlists
from tracker.core.errors import InputError
from tracker.core.spec import Spec
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.registry import Cluster
from tracker.schedulers.slurm.adapter import Slurm
from tracker.schedulers.slurm.inventory import Inventory
from tracker.sources.base import Amendment, Deferral, ReadyJob
from tracker.sources.buildkite import exclusions, site_faults, spill
from tracker.sources.buildkite.launch import DEFAULTS
from tracker.sources.buildkite.settings import BuildkiteSettings


class Amender:
    """An amender serves one pass, in which it makes each query of Slurm at most once."""

    def __init__(self, site: BuildkiteSettings, cluster: Cluster) -> None:
        self._site, self._host = site, cluster.host
        self._slurm = Inventory(cluster) if isinstance(cluster, Slurm) else None
        self._load: spill.Load | None = None
        self._choices: dict[int, spill.Choice] = {}
        """A job is amended again if its batch is cut short, and must not be counted twice."""

    def amend(self, job: ReadyJob) -> Amendment | Deferral:
        defaults = job.labels.get(DEFAULTS, "").split()
        try:
            spec = self._with_settings(job.spec, defaults)
        except InputError as error:
            return Deferral(f"{site_faults.PREFIX}{error}")

        def explain_refusal(refusal: str) -> str | None:
            fault = site_faults.behind(refusal, defaults, self._site, self._slurm)
            return fault and f"{site_faults.PREFIX}{fault}"

        note = None
        if self._slurm and self._site.gpu_spill_types and may_spill(spec, defaults):
            spec, note = self._with_chosen_gpus(job.id, spec, self._slurm)
        return Amendment(spec, note, explain_refusal)

    def _with_settings(self, spec: Spec, defaults: Collection[str]) -> Spec:
        """Return the spec with the site's present settings, or raise `InputError` if one is bad."""
        site = self._site
        spec = with_defaults(spec, defaults, site)
        excluded = exclusions.read(site.exclude, self._host) if "exclude" in defaults else ""
        fault = self._slurm and site_faults.in_choice_of_nodes(
            _partition(spec),
            site.gpu_type if "gpu_type" in defaults else None,
            excluded,
            self._slurm,
            is_own="gpu_partition" not in defaults,
        )
        if fault:
            raise InputError(fault)
        return _excluding(spec, excluded) if excluded else spec

    def _with_chosen_gpus(self, job_id: int, spec: Spec, slurm: Inventory) -> tuple[Spec, str]:
        """Return the spec with the type of GPU that the rules choose, and a note of the choice."""
        site, default = self._site, str(self._site.gpu_type)
        try:
            name = option(spec, "reservation")
            reservation = slurm.reservations.get(name) if name else None
            if job_id not in self._choices:
                need = _need(spec, reservation.nodes if reservation else (), slurm)
                load = self._load or spill.Load(slurm.nodes, slurm.pending)
                preferences = spill.Preferences(
                    default, site.gpu_spill_types, site.gpu_spill_threshold
                )
                self._choices[job_id] = choice = spill.choose(need, load, preferences)
                self._load = spill.after(choice, need, load)
        except QueryFailedError as error:
            return spec, f"GPU type {default}: Slurm could not say what is free: {error}"
        gpu_type, _, why = self._choices[job_id]
        if gpu_type == default:
            return spec, f"GPU type {default}: {why}"
        if not (reservation and reservation.is_flexible):  # It would tie the job to its own nodes.
            spec = _with_option(spec, "reservation", None)
        return _with_gpu_type(spec, gpu_type), f"GPU type {gpu_type} instead of {default}: {why}"


def with_defaults(spec: Spec, defaults: Collection[str], site: BuildkiteSettings) -> Spec:
    """Return the spec with the present values of the settings that its step left to the site.

    A job that waits because of a wrong setting thus gets the corrected one.
    """
    values: Mapping[str, str | None] = {
        "partition": site.partition,
        "gpu_partition": site.gpu_partition or site.partition,
        "reservation": site.reservation,
        "gpu_reservation": site.gpu_reservation,
    }
    for name in values.keys() & set(defaults):
        if name.endswith("partition"):
            spec = replace(spec, partition=values[name])
        else:
            spec = _with_option(spec, "reservation", values[name])
    if "account" in defaults:
        spec = replace(spec, account=site.account)
    if "gpu_type" in defaults:
        spec = _with_gpu_type(spec, site.gpu_type)
    return spec


def may_spill(spec: Spec, defaults: Collection[str]) -> bool:
    """Return whether the step has left both its type of GPU and its reservation to the site."""
    has_own_reservation = option(spec, "reservation") and "gpu_reservation" not in defaults
    return "gpu_type" in defaults and not has_own_reservation


def option(spec: Spec, name: str) -> str:
    """Return the value of one of the job's sbatch options, or an empty string."""
    flags = (flag.partition("=") for flag in spec.scheduler_options)
    return next((value for flag, _, value in flags if flag == f"--{name}"), "")


def _need(spec: Spec, reserved: Collection[str], slurm: Inventory) -> spill.Need:
    if named := _partition(spec):
        partitions = named.split(",")
    else:
        partitions = [name for name, found in slurm.partitions.items() if found.is_default]
    return spill.Need(
        gpus=_gpu_count(spec),
        partitions=frozenset(partitions),
        reserved=reserved,
        excluded=set(hostlists.expand(option(spec, "exclude"))),
        nodelist=set(hostlists.expand(option(spec, "nodelist"))),
        constraint=option(spec, "constraint"),
    )


def _partition(spec: Spec) -> str:
    return spec.partition or option(spec, "partition")


def _excluding(spec: Spec, host_list: str) -> Spec:
    return _with_option(
        spec, "exclude", ",".join(filter(None, (option(spec, "exclude"), host_list)))
    )


def _gpu_count(spec: Spec) -> int:
    return int(option(spec, "gres").rpartition(":")[2])


def _with_gpu_type(spec: Spec, gpu_type: str | None) -> Spec:
    gpus = f"gpu:{gpu_type}" if gpu_type else "gpu"
    return _with_option(spec, "gres", f"{gpus}:{_gpu_count(spec)}")


def _with_option(spec: Spec, name: str, value: str | None) -> Spec:
    """Return the spec with an sbatch option replaced, or removed if there is no value.

    The option comes first, where no flag of the step's that lacks its value can take it for one.
    """
    others = [flag for flag in spec.scheduler_options if not flag.startswith(f"--{name}=")]
    return replace(spec, scheduler_options=(*([f"--{name}={value}"] if value else []), *others))
