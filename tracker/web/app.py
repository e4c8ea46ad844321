"""This module builds the Flask application: its routes, access checks and error responses."""

from flask import Flask, Response, g, render_template, request
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException, InternalServerError, NotFound, ServiceUnavailable

from tracker.context import Context
from tracker.core.errors import JobNotFoundError
from tracker.core.states import State
from tracker.status import explain, job_detail
from tracker.store.database import DatabaseError
from tracker.system import log
from tracker.web import chart, filters
from tracker.web.access import AccessControl
from tracker.web.views import LatestViews

_PUBLIC_ENDPOINTS = ("healthz", "static")
_PLAIN_TEXT_ENDPOINTS = ("healthz", "metrics")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create(context: Context, access: AccessControl) -> Flask:
    """Build the application. Each request is answered by the settings that are then in effect."""
    app, latest = Flask(__name__), LatestViews(context)
    app.add_url_rule("/", "overview", lambda: g.views.overview())
    app.add_url_rule("/jobs/<int:job_id>", "job", lambda job_id: g.views.job(job_id))
    app.add_url_rule("/metrics", "metrics", lambda: g.views.metrics())
    app.add_url_rule("/healthz", "healthz", lambda: g.views.healthz())

    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters |= filters.FILTERS | {"qualifier": explain.qualifier}
    app.jinja_env.tests["web_address"] = job_detail.is_web_address
    app.jinja_env.globals |= {"State": State, "SPANS": chart.SPANS, "now": context.now}

    @app.before_request
    def check_access() -> None:
        g.views = views = latest.get()
        control = access.with_settings(views.context.config.web)
        control.check_host(request)
        if request.endpoint not in _PUBLIC_ENDPOINTS:
            control.check_token(request)

    app.after_request(_add_security_headers)
    app.register_error_handler(Exception, _render_error)
    return app


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _render_error(error: Exception) -> Response:
    problem = _to_http_error(error)
    if request.endpoint in _PLAIN_TEXT_ENDPOINTS:
        body, kind = f"{problem.description}\n", "text/plain"
    else:
        body, kind = render_template("error.html", problem=problem), "text/html"
    return Response(body, problem.code, problem.get_headers(), mimetype=kind)


def _to_http_error(error: Exception) -> HTTPException:
    """Return the HTTP error to send for an exception.

    The cause of an internal failure is only logged, because it may name files and hosts.
    """
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, JobNotFoundError):
        return NotFound("There is no such job. It may have been pruned.")
    if isinstance(error, DatabaseError):
        log.warning("database_failed", view=request.endpoint, error=error)
        return ServiceUnavailable("The database cannot be read; the log says why.")
    log.crash("request_crashed", view=request.endpoint)
    return InternalServerError("This is a fault in the tracker; the log shows where.")
