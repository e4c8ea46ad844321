"""This module produces the response for each route."""

import threading
from dataclasses import replace
from datetime import timedelta
from functools import partial

from flask import Response, render_template, request

from tracker.context import Context
from tracker.reconfigure.watch import SettingsWatch
from tracker.status import job_detail, progress, settings, summary, usage
from tracker.store import pages
from tracker.web import chart, metrics
from tracker.web.cache import Cached
from tracker.web.query import Query

PAGE_SIZE = 25
_USAGE_FRESH_FOR = timedelta(minutes=1)
"""The totals of usage are kept for longer than the rest, since they read every run."""


class Views:
    """The public methods are Flask view functions, which share the cached queries."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._summary = Cached(partial(summary.summarize, context), context.now)
        self._metrics = Cached(self._render_metrics, context.now)
        self._usage = Cached(
            partial(usage.totals_by_cluster, context), context.now, _USAGE_FRESH_FOR
        )
        self._charts = {
            name: Cached(partial(self._build_chart, span), context.now)
            for name, span in chart.SPANS.items()
        }

    def overview(self) -> str:
        query, job_filter = Query.parse(request.args, self.context.now)
        with self.context.database.read() as connection:
            page = pages.page(
                connection,
                job_filter,
                size=PAGE_SIZE,
                search=query.search,
                before=query.before,
                after=query.after,
            )
        return render_template(
            "overview.html",
            summary=self._summary(),
            chart=self._charts[query.span](),
            page=page,
            query=query,
        )

    def job(self, job_id: int) -> str:
        return render_template("job.html", detail=job_detail.job_detail(self.context, job_id))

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
                old.close_components()  # No view contacts a component, so none is in use.
            if new.config is not old.config or problem != old.settings_problem:
                self._views = Views(replace(new, settings_problem=problem))
            return self._views
