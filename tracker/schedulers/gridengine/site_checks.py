"""This module compares a cluster's settings with what qconf says about the site, for `doctor`."""

from collections.abc import Iterator, Sequence

from tracker.core.errors import InputError
from tracker.schedulers.gridengine.settings import GridEngineSettings

_OPTIONS = {
    "parallel_environment": "--cpus",
    "mpi_environment": "--ntasks",
    "memory_resource": "--memory",
    "gpu_resource": "--gpus",
    "gpu_type_resource": "--gpus TYPE:N",
}
_PER_SLOT = {"memory_resource": "memory_per_slot", "gpu_resource": "gpus_per_slot"}
_COLUMNS = ("name", "shortcut", "type", "relop", "requestable", "consumable")


def remarks(
    site: GridEngineSettings, table: str, environments: Sequence[str], complexes: str
) -> Iterator[str]:
    """Yield a remark for each default that the site lacks. Raise `InputError` for a wrong setting.

    `environments` are the site's parallel environments, and `complexes` is what `qconf -sc` prints.
    """
    lines = (line.split() for line in complexes.splitlines() if not line.startswith("#"))
    rows = [dict(zip(_COLUMNS, line, strict=False)) for line in lines if len(line) > len(_COLUMNS)]
    usable = [row for row in rows if row["requestable"] != "NO"]
    resources = {row[column]: row for row in usable for column in ("name", "shortcut")}
    for setting, option in _OPTIONS.items():
        if not (name := getattr(site, setting)):
            continue
        is_environment = setting.endswith("environment")
        if name in resources and setting in _PER_SLOT:
            _check_counting(site, table, _PER_SLOT[setting], resources[name])
        if "*" in name or name in (environments if is_environment else resources):
            continue
        what = "parallel environment" if is_environment else "resource"
        if setting not in site.model_fields_set:
            yield f"{option} needs {setting} to be set, since there is no {what} {name}"
            continue
        choices = f"one of {', '.join(environments)}" if environments else "none, by removing it"
        fix = choices if is_environment else "one that `qconf -sc` lists"
        raise InputError(f"the site has no {what} {name}; set {table}.{setting} to {fix}")


def _check_counting(
    site: GridEngineSettings, table: str, setting: str, resource: dict[str, str]
) -> None:
    """Raise `InputError` if a consumable resource is not counted as the settings expect."""
    is_per_slot = resource["consumable"] == "YES"
    if resource["consumable"] != "NO" and is_per_slot != getattr(site, setting):
        raise InputError(
            f"the site counts {resource['name']} for each {'slot' if is_per_slot else 'job'}; "
            f"set {table}.{setting} = {str(is_per_slot).lower()}"
        )
