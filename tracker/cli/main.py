"""This module defines the `tracker` group, and turns errors into messages and exit statuses."""

import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

import click

from tracker.cli.completion import FILE
from tracker.cli.help_layout import Group
from tracker.cli.session import Session, say
from tracker.core.errors import InputError, TrackerError, WaitTimeoutError
from tracker.system import log, signals
from tracker.system.files import describe
from tracker.system.processes import collect_garbage_less_often

_USAGE_ERROR = 2
_TIMED_OUT = 124
_WORDS = "tracker.words"
_USING_FILES = ("submit", "show", "logs")
"""These commands are quicker if a file process starts while they import their modules."""
_SECTIONS = {
    "Add jobs": {"submit": "submit:submit", "adopt": "adopt:adopt"},
    "Look at jobs": {
        "list": "inspect:list_jobs",
        "show": "inspect:show",
        "logs": "inspect:logs",
        "stats": "stats:stats",
        "usage": "usage:usage",
        "sql": "inspect:sql",
    },
    "Control jobs": {
        "wait": "control:wait",
        "cancel": "control:cancel",
        "hold": "control:hold",
        "release": "control:release",
        "rerun": "rerun:rerun",
    },
    "Run the tracker": {
        "run": "daemon:run",
        "status": "status:status",
        "stop": "daemon:stop",
        "connect": "connect:connect",
        "pause": "pause:pause",
        "resume": "pause:resume",
        "serve": "serve:serve",
        "db": "db:db",
    },
    "Fix problems": {
        "doctor": "recover:doctor",
        "stuck": "recover:stuck",
        "replay": "recover:replay",
        "accept-settings": "accept_settings:accept_settings",
    },
}
"""Each section of the help maps its commands to their modules and functions in this package."""


class RootGroup(Group):
    """The top-level group reports any error of a command as a message and an exit status."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_WORDS] = tuple(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except BrokenPipeError:
            # Python flushes stdout as it exits, which must not raise the error again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + signal.SIGPIPE)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except Exception as error:
            if ctx.params["debug"]:
                logging.getLogger("tracker").debug("traceback", exc_info=True)
            say(f"tracker: {_error_message(error)}")
            ctx.exit(_exit_status(error) or ctx.obj.failure_status)


def _error_message(error: Exception) -> str:
    if isinstance(error, TrackerError):
        return str(error)
    if isinstance(error, OSError):
        return describe(error)
    return f"this is a fault in the tracker: {error!r}; `tracker --debug` shows where"


def _exit_status(error: Exception) -> int | None:
    """Return the exit status for the error, or None if the command's general one applies."""
    if isinstance(error, InputError):
        return _USAGE_ERROR
    return _TIMED_OUT if isinstance(error, WaitTimeoutError) else None


@click.group(
    cls=RootGroup,
    context_settings={"help_option_names": ["-h", "--help"]},
    examples={
        "Run a program as a job, and watch its output": "tracker submit --follow -- echo hello",
        "Start the daemon, which submits and tracks jobs in the background": "tracker run --detach",
    },
)
@click.option(
    "--config",
    type=FILE,
    help="Read the settings from this TOML file. Default: $TRACKER_CONFIG, or else "
    "~/.config/tracker/config.toml.",
)
@click.option("--debug", is_flag=True, help="Log in detail, and show the traceback of an error.")
@click.version_option(package_name="hpc-job-tracker")
@click.pass_context
def tracker(ctx: click.Context, config: str | None, debug: bool) -> None:
    """Run batch jobs from submission to end, and keep their history.

    `tracker COMMAND --help` shows a command's options and examples. Commands name a job by the
    tracker's id, such as 12, or by its cluster and the scheduler's id, such as hpc:1234. A range
    such as 41-60 names several, and `last` names your latest submission.
    """
    only_reads = ctx.invoked_subcommand in _SECTIONS["Look at jobs"]
    ctx.obj = Session(config, debug=debug, words=ctx.meta[_WORDS], only_reads=only_reads)
    if ctx.invoked_subcommand in _USING_FILES:
        from tracker.system.file_processes import PROCESSES

        PROCESSES.start_one()
    ctx.call_on_close(ctx.obj.close)
    if ctx.invoked_subcommand != "run":
        log.to_stderr(logging.DEBUG if debug else logging.WARNING)


for _heading, _commands in _SECTIONS.items():
    tracker.add_section(_heading, {name: f"tracker.cli.{at}" for name, at in _commands.items()})


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with `arguments`, which default to those of the process."""
    if sys.getfilesystemencoding() != "utf-8":
        # Restart in UTF-8 mode, so that a daemon in any other locale reads stored paths and
        # arguments as the same bytes.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    signals.ignore_in_this_process_only()
    collect_garbage_less_often()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A path need not be UTF-8.
    tracker(arguments, prog_name="tracker")
