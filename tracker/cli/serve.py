"""This module defines the `serve` command, which serves the status page and the metrics."""

import signal
from importlib.util import find_spec

import click

from tracker.cli.help_layout import Command
from tracker.cli.session import Session, pass_session, say
from tracker.core.errors import InputError

_EXTRA = ("flask", "prometheus_client", "waitress")


@click.command(
    cls=Command,
    examples={
        "Serve the page at http://127.0.0.1:8470/": "tracker serve",
        "Use any free port, and print the address": "tracker serve --port 0",
    },
)
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="Listen on this address.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=8470,
    show_default=True,
    help="Listen on this port, or on any free port with 0.",
)
@pass_session
def serve(session: Session, host: str, port: int) -> None:
    """Serve a read-only status page and Prometheus metrics.

    The page is at /, the metrics at /metrics, and a health check at /healthz. The server runs until
    Ctrl-C or SIGTERM, and takes up changes to the settings meanwhile.

    To require an access token, set token_file or token_env under [web] in the settings.
    """
    if not all(map(find_spec, _EXTRA)):
        raise InputError("to serve the status page, install the tracker with its `web` extra")
    from tracker.store import schema
    from tracker.web import app, server
    from tracker.web.access import AccessControl

    with server.listen(host, port) as listener:
        access = AccessControl(
            session.config.web, host, on_loopback=server.is_on_loopback(listener)
        )
        schema.require_set_up(session.config)
        application = app.create(session.context, access)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        say(f"Serving on {server.url_of(listener)}")
        if session.config.web.has_token:
            say("Log in with any user name, and the access token as the password.")
        else:
            who = "Every user of this host" if access.on_loopback else "Anyone who can reach it"
            say(f"{who} can read it; for an access token, set web.token_file.")
        server.run(application, listener)
