"""This module produces the response for each route."""

from functools import partial

from flask import Response, render_template, request

from tracker.context import Context
from tracker.status import job_detail, progress, summary
from tracker.store import pages
from tracker.web import chart, metrics
from tracker.web.cache import Cached
from tracker.web.query import Query

PAGE_SIZE = 25


class Views:
    """The public methods are Flask view functions, which share the cached queries."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._summary = Cached(partial(summary.summarize, context), context.now)
        self._metrics = Cached(self._render_metrics, context.now)
        self._charts = {
            name: Cached(partial(self._build_chart, span), context.now)
            for name, span in chart.SPANS.items()
        }

    def overview(self) -> str:
        query, job_filter = Query.parse(request.args, self._context.now)
        with self._context.database.read() as connection:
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
        return render_template("job.html", detail=job_detail.job_detail(self._context, job_id))

    def metrics(self) -> Response:
        return Response(self._metrics(), content_type=metrics.CONTENT_TYPE)

    def healthz(self) -> Response:
        if not summary.daemons_at_work(self._context):
            return Response("No daemon is running.\n", 503, mimetype="text/plain")
        if progress.problems(self._context):  # Anyone may ask, so no job or error is named.
            text = "The daemon makes no progress with some of its work; see `tracker stuck`.\n"
            return Response(text, 503, mimetype="text/plain")
        return Response("ok\n", mimetype="text/plain")

    def _render_metrics(self) -> bytes:
        """Render the metrics from a fresh summary.

        The page's cached summary would not do: a job that has ended since it was read would be
        counted both as live and as ended.
        """
        return metrics.render(summary.summarize(self._context), summary.totals(self._context))

    def _build_chart(self, span: chart.Span) -> chart.Chart:
        return chart.lay_out(span, summary.over_time(self._context, span.length, span.step))
