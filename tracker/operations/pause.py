"""This module pauses and resumes clusters and sources.

That needs no lease. The workers read the pauses each time that they choose new work.
"""

from collections.abc import Collection

from tracker.context import Context
from tracker.core.errors import InputError
from tracker.core.request import LabelValue
from tracker.core.validation import Strict, suggest, validate
from tracker.intake.catching_up.check import catch_up
from tracker.store import components, leases, pauses
from tracker.store.pauses import Pause
from tracker.system.processes import user_name


class _Options(Strict):
    reason: LabelValue | None = None


def pause(context: Context, name: str, reason: str | None) -> str:
    """Pause a cluster or a source, and return its full name, such as `cluster:hpc`.

    Pausing it again without a reason changes nothing.
    """
    reason = validate(_Options, {"reason": reason}, noun="option").reason
    full_name = _resolve(name, _configured(context))
    catch_up(context)
    with context.database.write() as connection:
        if reason or full_name not in pauses.current(connection):
            pauses.put(connection, full_name, Pause(user_name(), reason or None, context.now()))
    return full_name


def resume(context: Context, name: str) -> tuple[str, bool]:
    """End a pause. Return the component's full name, and whether it was paused."""
    catch_up(context)
    with context.database.write() as connection:
        full_name = _resolve(name, {*_configured(context), *pauses.current(connection)})
        if was_paused := pauses.remove(connection, full_name):
            kind, _, own_name = full_name.partition(":")
            source = context.sources.get(own_name)
            clusters = [own_name] if kind == "cluster" else [source.cluster.name] if source else []
            components.wake(connection, [leases.ADMISSION, *clusters])
    return full_name, was_paused


def _configured(context: Context) -> list[str]:
    return [*map(leases.for_cluster, context.clusters), *map(leases.for_source, context.sources)]


def _resolve(name: str, known: Collection[str]) -> str:
    """Return the one full name that `NAME`, `cluster:NAME` or `source:NAME` stands for."""
    matches = sorted(full for full in known if name in (full, full.partition(":")[2]))
    if len(matches) > 1:
        raise InputError(f"{name!r} is both a cluster and a source; say {' or '.join(matches)}")
    if not matches:
        kind, _, own_name = name.partition(":")
        if kind not in ("cluster", "source") or not own_name:
            kind, own_name = "", name
        names = {full.partition(":")[2] for full in known if full.startswith(kind)}
        hint = suggest(own_name, names) if names else "the settings have none"
        raise InputError(f"there is no {kind or 'cluster or source'} {own_name!r}; {hint}")
    return matches[0]
