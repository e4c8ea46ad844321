"""The submit command."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracker.cli.completion import CLUSTER, FILE, FOLDER
from tracker.cli.session import NO_CODE, Session, duration_option, noting_signals, pass_session, say
from tracker.core.errors import InputError

if TYPE_CHECKING:
    from tracker.core.request import Request


class Submit(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click drops the `--` that tells a program from a script."""
        given = list(args)
        rest = super().parse_args(ctx, args)
        words = ctx.params["words"] or ()
        ctx.params["is_program"] = given[: len(given) - len(words)][-1:] == ["--"]
        return rest


@click.command(cls=Submit, context_settings={"allow_interspersed_args": False})
@click.argument(
    "words", nargs=-1, type=FILE, metavar="SCRIPT [ARG...] | -- PROGRAM [ARG...] | --from FILE"
)
@click.option("--from", "source", type=FILE, help="JSON Lines or CSV; - for stdin.")
@click.option("--cluster", type=CLUSTER, help="Where to run.")
@click.option("--name", metavar="NAME", help="Default: that of the script or program.")
@click.option("--key", metavar="KEY", help="Submit once: the same key again gives the same id.")
@click.option("--label", multiple=True, metavar="K=V", help="A label to find the job by.")
@click.option("--workdir", type=FOLDER, help="Default: the current one.")
@click.option("--output", type=FILE, help="%j is the native id. Default: in the state folder.")
@click.option("--error", type=FILE, help="Default: with the output.")
@click.option("--env", multiple=True, metavar="K=V", help="Set a variable for the job.")
@click.option("--export", type=click.Choice(["all", "none"]), help="Which of ours it inherits.")
@click.option("--hold", is_flag=True, default=None, help="Keep it held until `tracker release`.")
@click.option("--cpus", metavar="N", help="CPUs for each task.")
@click.option("--ntasks", metavar="N", help="Tasks.")
@click.option("--nodes", metavar="N", help="Nodes.")
@click.option("--gpus", metavar="[TYPE:]N", help="GPUs in all.")
@click.option("--memory", metavar="SIZE", help="For each node, such as 4G.")
@click.option("--time", metavar="LIMIT", help="Such as 90m or 01:30:00.")
@click.option("--partition", metavar="NAME", help="The partition or queue.")
@click.option("--account", metavar="NAME", help="The account to charge.")
@click.option("--scheduler-option", multiple=True, metavar="FLAG", help="Passed to the scheduler.")
@click.option("--array", metavar="0-99%10", help="A job for each index; %N at a time.")
@click.option("--group", metavar="NAME", help="Take turns with the other jobs in this group.")
@click.option("--prepare", metavar="CMD", help="Run here first; if it fails, so does the job.")
@click.option("--cleanup", metavar="CMD", help="Run here after the job, however it ends.")
@click.option("--retries", metavar="N", help="After node failure or preemption.")
@click.option("--retry-on", multiple=True, metavar="REASON", help="And after this, as exit_code.")
@click.option("--after-ok", multiple=True, metavar="JOB", help="Once that job has finished.")
@click.option("--after-any", multiple=True, metavar="JOB", help="Once it has ended in any way.")
@click.option("--require-line", multiple=True, metavar="REGEX", help="Fail unless it prints this.")
@click.option("--require-file", multiple=True, metavar="GLOB", help="Fail unless it leaves this.")
@click.option("--wait", is_flag=True, help="Wait for the end, and exit with the job's code.")
@click.option("--follow", is_flag=True, help="Wait, and print the output meanwhile.")
@click.option("--cancel-on-exit", is_flag=True, help="Wait, and cancel if the wait is cut short.")
@duration_option("--timeout", help="Wait, but no longer than this; then exit with 124.")
@pass_session
def submit(
    session: Session,
    /,
    words: Sequence[str],
    is_program: bool,
    source: str | None,
    wait: bool,
    follow: bool,
    cancel_on_exit: bool,
    timeout: timedelta | None,
    **options: Any,
) -> None:
    """Submit a job, and print its id.

    Options go before the script or program, and beat its directives. With --from they are
    every row's defaults.
    """
    from tracker.intake import create
    from tracker.status import explain

    wait = wait or follow or cancel_on_exit or timeout is not None
    if wait:
        session.failure_status = NO_CODE
    requests = _requests(words, is_program, source, options)
    if follow and (len(requests) > 1 or requests[0][1].array):
        raise InputError("--follow takes one job; for several, use --wait and `tracker logs`")
    context = session.context

    # From here on an interrupt must not part the jobs from their ids, or from --cancel-on-exit.
    with noting_signals() as received:
        added = create.create_jobs(context, requests)
        click.echo("\n".join(map(str, added.ids)))
        if known := len(added.ids) - added.created:
            which = "This key was" if len(added.ids) == 1 else f"{known:,} of these keys were"
            say(f"{which} known already, so nothing is submitted again.")
        _mention_unlimited_groups(session, [request for _, request in requests])
        if not wait:
            if hint := explain.missing_daemon(context, added.ids):
                say(hint)
            return
        from tracker.cli.progress import watch

        status = watch(
            session,
            added.ids,
            timeout,
            follow=follow,
            cancel_on_exit=cancel_on_exit,
            received=received,
        )
    sys.exit(status)


def _requests(
    words: Sequence[str], is_program: bool, source: str | None, options: dict[str, Any]
) -> list[tuple[str, Request]]:
    from tracker.intake import job_list

    if bool(words) == (source is not None):
        raise click.UsageError("Give one of: a SCRIPT, `-- PROGRAM`, or --from FILE.")
    if source is not None:
        name = "standard input" if source == "-" else source
        try:
            with (
                nullcontext(sys.stdin.buffer) if source == "-" else Path(source).open("rb") as file
            ):
                content = file.read(job_list.LARGEST + 1)
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}") from None
        return list(job_list.read(content, name, options))
    if is_program:
        return [("", job_list.to_request({"command": words}, options))]
    ours = {flag for option in submit.params for flag in option.opts if flag.startswith("--")}
    if misplaced := next((word for word in words[1:] if word.partition("=")[0] in ours), None):
        flag = misplaced.partition("=")[0]
        say(f"Note: {flag} comes after the script, so the script gets it, and not the tracker.")
    return [("", job_list.to_request({"script": words[0], "args": words[1:]}, options))]


def _mention_unlimited_groups(session: Session, requests: Sequence[Request]) -> None:
    """Hooks are usually there to share a folder, which a misspelt group would not protect."""
    groups = {request.group for request in requests if request.prepare or request.cleanup}
    for group in sorted(filter(None, groups))[:3]:
        if session.config.group(group).max_active is None:
            say(
                f"Note: the settings give the group {group} no max_active, so its jobs can overlap."
            )
