"""The queries behind what users ask about usage. They read the `usage` view, and add up in SQL."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from tracker.core.advice import Peaks
from tracker.core.chunks import BATCH, chunks
from tracker.core.errors import InputError
from tracker.core.request import JobFilter
from tracker.core.states import Reason
from tracker.core.usage import Distribution, RunOutcome, RunUsage, Spread, UsageStatus, UsageTotals
from tracker.store import filters, queries, usage
from tracker.store.tables import USAGE, StoredJob, StoredUsage

Selection = JobFilter | Sequence[int]
"""Jobs are selected by a filter, or by their ids."""

_VIEW = queries.view("usage", RunUsage, USAGE)
_RUN = _VIEW.c
_SPREAD_OUT = (
    *("run_seconds", "cpu_seconds", "max_rss_bytes", "gpu_utilization", "gpu_memory_bytes"),
    *("energy_joules", "cpu_efficiency", "memory_efficiency", "time_efficiency"),
)
_JOB = aliased(StoredJob, name="job")
_WITH_JOBS = _VIEW.join(_JOB, col(_JOB.id) == _RUN.job_id)


class Grouping(NamedTuple):
    """What totals are split by. A label or a parameter has a name as well."""

    kind: str
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> "Grouping":
        """Read `account`, `label:NAME` and the like, or raise `InputError`."""
        kind, _, name = text.partition(":")
        if (
            kind in (("label", "param") if name else _GROUPED)
            and name.isprintable()
            and '"' not in name
        ):
            return cls(kind, name)
        choices = ", ".join(_GROUPED)
        raise InputError(f"cannot total by {text!r}; use {choices}, label:NAME or param:NAME")

    @property
    def column(self) -> sa.SQLColumnExpression[Any]:
        if not self.name:
            return _GROUPED[self.kind]
        values = col(_JOB.labels if self.kind == "label" else _JOB.parameters)
        return sa.type_coerce(values[self.name].as_string(), sa.String())


_GROUPED: dict[str, sa.SQLColumnExpression[Any]] = {
    "account": _RUN.account,
    "cluster": _RUN.cluster,
    "group": col(_JOB.group_name),
    "name": col(_JOB.name),
    "outcome": sa.type_coerce(_RUN.outcome, sa.String()),
    "owner": col(_JOB.owner),
    "sweep": col(_JOB.sweep_id),
}


def among(connection: sa.Connection, job_id: Any, jobs: Selection) -> sa.ColumnElement[bool]:
    """Match the rows whose column `job_id` names one of the selected jobs."""
    column = sa.type_coerce(job_id, USAGE.c.job_id.type)
    if not isinstance(jobs, JobFilter):
        # The ids are written into the statement, since there may be too many for parameters.
        return column.in_(sa.bindparam(None, list(jobs), expanding=True, literal_execute=True))
    conditions = list(filters.on(connection, StoredJob, jobs))
    ids = select(StoredJob.id).where(*conditions).correlate(None)
    if jobs.limit:
        return column.in_(ids.order_by(col(StoredJob.id).desc()).limit(jobs.limit))
    return column.in_(ids) if jobs.conditions else sa.true()


def runs(connection: sa.Connection, jobs: Selection) -> Iterator[RunUsage]:
    """Yield the runs of the selected jobs, in order."""
    query = _VIEW.select().where(among(connection, _RUN.job_id, jobs))
    query = query.order_by(_RUN.job_id, _RUN.attempt, _RUN.run)
    with connection.execute(query.execution_options(yield_per=BATCH)) as rows:
        yield from (RunUsage(**row._mapping) for row in rows)


def clusters_waited_for(connection: sa.Connection, jobs: Selection) -> list[str]:
    """Return the clusters that have yet to give the figures of a run of the selected jobs."""
    selected = among(connection, StoredUsage.job_id, jobs)
    query = select(StoredUsage.cluster).where(usage.IS_WAITING, selected).distinct()
    return list(connection.scalars(query))


def live_jobs(connection: sa.Connection, jobs: Selection) -> int:
    is_live = col(StoredJob.ended_at).is_(None)
    query = select(sa.func.count()).where(is_live, among(connection, StoredJob.id, jobs))
    return connection.execute(query).scalar_one()


def totals(connection: sa.Connection, jobs: Selection) -> UsageTotals:
    query = sa.select(*_TOTALS).where(among(connection, _RUN.job_id, jobs))
    return UsageTotals(**connection.execute(query.select_from(_VIEW)).one()._mapping)


def totals_by(
    connection: sa.Connection, jobs: Selection, grouping: Grouping
) -> dict[str | None, UsageTotals]:
    """Return the totals for each value, the most core-hours first. None stands for no value."""
    query = sa.select(grouping.column.label("value"), *_TOTALS)
    query = query.select_from(_VIEW if grouping.kind in _RUN else _WITH_JOBS)
    query = query.where(among(connection, _RUN.job_id, jobs)).group_by(sa.text("1"))
    names = [total.name for total in _TOTALS]
    found = {
        None if value is None else str(value): UsageTotals(**dict(zip(names, rest, strict=True)))
        for value, *rest in connection.execute(query)
    }
    return dict(sorted(found.items(), key=lambda it: (-(it[1].core_hours or 0), it[0] or "")))


def distribution(connection: sa.Connection, jobs: Selection) -> Distribution:
    """Return the spread of each figure that is known for some run.

    A percentile is found by the nearest-rank method, as in `stats`.
    """
    selected, spreads = among(connection, _RUN.job_id, jobs), {}
    ends = (
        f(_RUN[name]) for name in _SPREAD_OUT for f in (sa.func.count, sa.func.min, sa.func.max)
    )
    found = connection.execute(sa.select(*ends).where(selected)).one()
    for name, (count, least, most) in zip(_SPREAD_OUT, chunks(found, 3), strict=True):
        if count:
            known = sa.select(_RUN[name]).where(selected, _RUN[name].is_not(None))
            largest_first = known.order_by(_RUN[name].desc()).limit(1)
            median, p95 = (
                connection.scalar(largest_first.offset(count - math.ceil(count * percent / 100)))
                for percent in (50, 95)
            )
            if median is not None and p95 is not None:  # Runs may have been pruned meanwhile.
                spreads[name] = Spread(runs=count, min=least, median=median, p95=p95, max=most)
    return spreads


def peaks(connection: sa.Connection, jobs: Selection, attempt: int | None = None) -> list[Peaks]:
    """Return the peaks for each different request, the one with the most core-hours first."""
    nodes = sa.func.coalesce(_RUN.nodes, 1)
    request: dict[str, sa.ColumnElement[Any]] = {
        "cluster": _RUN.cluster,
        "nodes": nodes,
        "cpus": sa.func.coalesce(_RUN.requested_cpus, _RUN.cpus),
        "gpus": sa.func.nullif(sa.func.coalesce(_RUN.requested_gpus, _RUN.gpus), 0),
        "memory_bytes": sa.func.coalesce(_RUN.requested_memory_bytes, _RUN.memory_bytes) // nodes,
        "time_limit_seconds": _RUN.time_limit_seconds,
    }
    out_of_memory, timed_out = _RUN.reason == Reason.OUT_OF_MEMORY, _RUN.reason == Reason.TIMEOUT
    within = _RUN.reason.is_(None) | ~(out_of_memory | timed_out)
    finished = _RUN.outcome == RunOutcome.FINISHED
    is_last = sa.exists().where(col(_JOB.id) == _RUN.job_id, col(_JOB.attempt) == _RUN.attempt)
    busy_cpus = _RUN.cpu_seconds / sa.func.nullif(_RUN.run_seconds, 0, type_=sa.Double())
    figures: dict[str, sa.ColumnElement[Any]] = {
        "runs": sa.func.count(),
        "finished": _count(finished),
        "out_of_memory": _count(out_of_memory),
        "timed_out": _count(timed_out),
        "needs_memory": _count(out_of_memory & is_last) > 0,
        "needs_time": _count(timed_out & is_last) > 0,
        "unmeasured": _count(finished & _RUN.node_rss_bytes.is_(None)),
        "largest_bytes": sa.func.max(_RUN.node_rss_bytes).filter(within),
        "longest_seconds": sa.func.max(_RUN.run_seconds).filter(within),
        "busiest_cpus": sa.func.max(busy_cpus).filter(within),
    }
    positions = [sa.text(str(number + 1)) for number in range(len(request))]
    query = sa.select(*(column.label(name) for name, column in (request | figures).items()))
    query = query.where(among(connection, _RUN.job_id, jobs)).group_by(*positions)
    query = query.where(_RUN.attempt == attempt) if attempt else query
    query = query.order_by(sa.func.coalesce(sa.func.sum(_RUN.core_hours), 0).desc(), *positions)
    return [Peaks(**row._mapping) for row in connection.execute(query)]


def notes(connection: sa.Connection, jobs: Selection) -> dict[str, int]:
    """Count the runs without figures by why they have none, the most common cause first."""
    query = sa.select(_RUN.note, sa.func.count()).group_by(_RUN.note)
    query = query.where(among(connection, _RUN.job_id, jobs), _RUN.note.is_not(None))
    return dict(connection.execute(query.order_by(sa.func.count().desc(), _RUN.note)).all())


def _count(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[int]:
    return sa.func.count().filter(condition)


_TIMED_CPU_SECONDS = sa.func.sum(_RUN.cpu_seconds).filter(_RUN.core_hours > 0)
_MEASURED_CORE_HOURS = sa.func.sum(_RUN.core_hours).filter(_RUN.cpu_seconds.is_not(None))
_TOTALS: list[sa.Label[Any]] = [
    sa.func.count(_RUN.job_id.distinct()).label("jobs"),
    sa.func.count().label("runs"),
    _count(_RUN.status == UsageStatus.WAITING).label("waiting"),
    _count(_RUN.status == UsageStatus.UNAVAILABLE).label("unavailable"),
    *(
        sa.func.sum(_RUN[name]).label(name)
        for name in ("core_hours", "gpu_hours", "cpu_seconds", "energy_joules")
    ),
    sa.func.max(_RUN.max_rss_bytes).label("max_rss_bytes"),
    (_TIMED_CPU_SECONDS / sa.func.nullif(_MEASURED_CORE_HOURS * 3600, 0, type_=sa.Double())).label(
        "cpu_efficiency"
    ),
]
