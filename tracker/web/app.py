"""This module builds the Flask application: its routes, access checks and error responses."""

from urllib.parse import urlencode

from flask import Flask, Response, g, redirect, render_template, request
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined
from werkzeug.exceptions import (
    BadRequest,
    HTTPException,
    InternalServerError,
    NotFound,
    ServiceUnavailable,
)

from tracker.context import Context
from tracker.core.errors import InputError, JobNotFoundError
from tracker.core.states import State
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
    app.url_map.strict_slashes = False
    app.add_url_rule("/", "overview", lambda: g.views.overview())
    app.add_url_rule("/jobs/<int:job_id>", "job", lambda job_id: g.views.job(job_id))
    app.add_url_rule("/sweeps/<int:id_>", "sweep", lambda id_: g.views.sweep(id_))
    app.add_url_rule("/sweeps/<int:id_>.csv", "sweep_csv", lambda id_: g.views.sweep_csv(id_))
    app.add_url_rule("/stuck", "stuck", lambda: g.views.stuck())
    for address in ("/jobs", "/sweeps"):
        app.add_url_rule(address, "list", _redirect_to_list)
    app.add_url_rule("/metrics", "metrics", lambda: g.views.metrics())
    app.add_url_rule("/healthz", "healthz", lambda: g.views.healthz())

    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters |= filters.FILTERS
    app.jinja_env.tests |= filters.TESTS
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


def _redirect_to_list() -> ResponseReturnValue:
    query = urlencode(list(request.args.items(multi=True)))
    return redirect(f"/?{query}".removesuffix("?") + "#jobs")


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
        what = "job" if request.endpoint == "job" else "sweep"
        return NotFound(f"There is no such {what}. `tracker db prune` may have removed it.")
    if isinstance(error, InputError) and request.endpoint in ("sweep", "sweep_csv", "stuck"):
        return BadRequest(str(error))
    if isinstance(error, DatabaseError):
        log.warning("database_failed", view=request.endpoint, error=error)
        return ServiceUnavailable("The database cannot be read; the log says why.")
    log.crash("request_crashed", view=request.endpoint)
    return InternalServerError("This is a fault in the tracker; the log shows where.")
