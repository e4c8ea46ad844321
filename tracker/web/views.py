"""This module produces the response for each route."""

import threading
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache, partial
from http import HTTPStatus

from flask import Response, render_template, request

from tracker.context import Context
from tracker.core.errors import InputError, JobNotFoundError
from tracker.core.public import Job
from tracker.reconfigure.watch import SettingsWatch
from tracker.status import job_detail, progress, settings, summary, usage
from tracker.status.last_seen import LastSeen
from tracker.status.stuck_rows import StuckList
from tracker.status.sweep_detail import SweepDetail, sweep_detail
from tracker.store import pages, references
from tracker.store.sweep_counts import SweepCounts
from tracker.web import chart, metrics, sweep_charts, task_table
from tracker.web.cache import Cached
from tracker.web.parts import Part
from tracker.web.query import Query

PAGE_SIZE = 25
_TABLE_ROWS = 50
_SWEEPS_KEPT = 3
_USAGE_FRESH_FOR = timedelta(minutes=1)
"""The totals of usage are kept for longer than the rest, since they read every run."""


class Views:
    """The public methods are Flask view functions, which share the cached queries."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._summary = Cached(self._summarize, context.now)
        self._metrics = Cached(self._render_metrics, context.now)
        self._usage = Cached(
            partial(usage.totals_by_cluster, context), context.now, _USAGE_FRESH_FOR
        )
        self._charts = {
            name: Cached(partial(self._build_chart, span), context.now)
            for name, span in chart.SPANS.items()
        }
        self._sweeps = lru_cache(_SWEEPS_KEPT)(
            lambda sweep_id: Cached(partial(sweep_detail, context, sweep_id), context.now)
        )

    def overview(self) -> tuple[str, HTTPStatus]:
        query = Query.parse(request.args, self.context.now())
        page, problems = pages.Page(), dict(query.problems)
        rows: dict[int, Job | SweepCounts] = {}
        try:
            if not problems:
                page, rows = self._list(query)
        except (JobNotFoundError, InputError) as error:
            problems["sweep"] = f"sweep: {error}"
        status = HTTPStatus.BAD_REQUEST if problems else HTTPStatus.OK
        whole, stuck = self._summary()
        seen = LastSeen.read(self.context)
        mixed = [
            id_
            for id_, row in rows.items()
            if isinstance(row, SweepCounts) and row.cluster.endswith("*")
        ]
        text = render_template(
            "overview.html",
            summary=whole,
            stuck=stuck,
            chart=self._charts[query.span](),
            seen=seen,
            seen_across_clusters=seen.of_sweeps(self.context, mixed),
            query=query,
            problems=problems,
            page=page,
            rows=rows,
            status=status,
        )
        return text, status

    def job(self, job_id: int) -> str:
        return render_template(
            "job.html",
            detail=job_detail.job_detail(self.context, job_id),
            stuck=self._summary()[1],
            seen=LastSeen.read(self.context),
            web=self.context.config.web,
            max_related=job_detail.MAX_RELATED,
        )

    def sweep(self, job_id: int) -> str:
        sweep = self._sweep_of(job_id)
        table = _table_of(sweep)
        return render_template(
            "sweep.html",
            sweep=sweep,
            stuck=self._summary()[1],
            last_seen=LastSeen.read(self.context).of_sweeps(self.context, [sweep.id]).get(sweep.id),
            web=self.context.config.web,
            grid=sweep_charts.grid(sweep.tasks),
            plots=sweep_charts.plots(sweep.tasks),
            parameter_names=task_table.parameter_names(sweep),
            columns=table.columns,
            part=Part.of(table.rows, request.args, _TABLE_ROWS),
        )

    def sweep_csv(self, job_id: int) -> Response:
        sweep = self._sweep_of(job_id)
        headers = {"Content-Disposition": f"attachment; filename=sweep-{sweep.id}.csv"}
        return Response(_table_of(sweep).as_csv(), mimetype="text/csv", headers=headers)

    def stuck(self) -> str:
        whole, stuck = self._summary()
        part = Part.of(stuck.rows, request.args, _TABLE_ROWS)
        return render_template("stuck.html", part=part, daemons=whole.daemons)

    def metrics(self) -> Response:
        return Response(self._metrics(), content_type=metrics.CONTENT_TYPE)

    def healthz(self) -> Response:
        if not summary.daemons_at_work(self.context):
            return Response("No daemon is running.\n", 503, mimetype="text/plain")
        if settings.problems(self.context):
            text = "The settings are not in effect; see `tracker stuck`.\n"
            return Response(text, 503, mimetype="text/plain")
        if progress.problems(self.context):  # Anyone may ask, so no job or error is named.
            text = "The daemon makes no progress with some of its work; see `tracker stuck`.\n"
            return Response(text, 503, mimetype="text/plain")
        return Response("ok\n", mimetype="text/plain")

    def _summarize(self) -> tuple[summary.Summary, StuckList]:
        whole = summary.summarize(self.context)
        return whole, StuckList.of(self.context, whole.stuck)

    def _list(self, query: Query) -> tuple[pages.Page, dict[int, Job | SweepCounts]]:
        """Return the page that the query selects, and the rows to show, which a refresh may fix."""
        with self.context.database.read() as connection:
            page = pages.page(
                connection, query.criteria, size=PAGE_SIZE, before=query.before, after=query.after
            )
            return page, pages.rows(connection, query.criteria, query.keep or page.rows)

    def _sweep_of(self, job_id: int) -> SweepDetail:
        """Return the sweep that has this id, or that has the job with this id."""
        with self.context.database.read() as connection:
            sweep_id = connection.scalar(references.sweeps_of(connection, str(job_id)).limit(1))
        return self._sweeps(sweep_id)()

    def _render_metrics(self) -> bytes:
        """Render the metrics from a fresh summary.

        The page's cached summary would not do: a job that has ended since it was read would be
        counted both as live and as ended.
        """
        return metrics.render(
            summary.summarize(self.context), summary.totals(self.context), self._usage()
        )

    def _build_chart(self, span: chart.Span) -> chart.Chart:
        return chart.lay_out(span, summary.over_time(self.context, span.length, span.step))


def _table_of(sweep: SweepDetail) -> task_table.Table:
    by, sort = request.args.get("by"), request.args.get("sort")
    table = task_table.by_parameter(sweep, by) if by else task_table.of_jobs(sweep)
    return table.sorted_by(sort) if sort else table


class LatestViews:
    """This class keeps views for the settings in effect. A change gives new ones, with no cache."""

    def __init__(self, context: Context) -> None:
        self._watch = SettingsWatch(context)
        self._views = Views(self._watch.context)
        self._lock = threading.Lock()

    def get(self) -> Views:
        with self._lock:
            old, new, problem = self._views.context, self._watch.refresh(), self._watch.problem
            if new.config is not old.config:
                old.components.close()  # A view that is reading a log then says that it cannot.
            if new.config is not old.config or problem != old.settings_problem:
                self._views = Views(replace(new, settings_problem=problem))
            return self._views
