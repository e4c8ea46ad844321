"""This module defines the commands that find and fix problems: stuck, replay and doctor."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from tracker.cli import job_selection
from tracker.cli.help_layout import Command
from tracker.cli.session import Session, count, format_options, pass_session, say
from tracker.core.serialization import as_row
from tracker.core.text import escape_controls

_MAX_WARNINGS = 10


@click.command(cls=Command, examples={"See what needs attention": "tracker stuck"})
@format_options("json")
@pass_session
def stuck(session: Session, form: str | None) -> None:
    """List problems that need a person, and what to do next.

    Such problems include a cluster that does not answer, a hold that nobody releases, and a job
    that was lost. A job that only waits for its turn is not listed.
    """
    from tracker.cli import output
    from tracker.status import stuck as stuck_status

    context = session.open_despite_bad_settings()
    if form:
        output.print_json(session.tracker.stuck())
        return
    found = stuck_status.find(context)
    jobs = {job.id: job for job in session.tracker.get(it.job_id for it in found if it.job_id)}
    for item in found:
        what = f"Job {item.job_id} ({jobs[item.job_id].name})" if item.job_id else "Cluster"
        where = f"on {item.cluster}" if item.job_id else item.cluster
        title = item.service[0].upper() + item.service[1:] if item.service else f"{what} {where}"
        click.secho(escape_controls(f"{title}: {item.cause.replace('_', ' ')}"), bold=True)
        click.echo(escape_controls(f"  {item.explanation}\n  Next: {item.next_step}"))
    if not found:
        say("Nothing is stuck.")


@click.command(
    cls=Command,
    examples={
        "See what a replay of the stuck jobs would do": "tracker replay --stuck --dry-run",
        "Run the failed job 2 again, with more memory": "tracker replay 2 --resubmit --memory 8G",
    },
)
@job_selection.jobs_or_filter
@click.option(
    "--stuck", "only_stuck", is_flag=True, help="Select the jobs that `tracker stuck` lists."
)
@click.option("--dry-run", is_flag=True, help="Print what would be done, and change nothing.")
@click.option(
    "--resubmit",
    is_flag=True,
    help="Submit failed and cancelled jobs again, with their stored scripts. "
    "To run a script as it is now, use `tracker rerun`.",
)
@click.option(
    "--memory",
    metavar="SIZE",
    help="With --resubmit, request this much memory instead, such as 8G.",
)
@click.option(
    "--time", metavar="LIMIT", help="With --resubmit, use this time limit instead, such as 4h."
)
@format_options("json")
@pass_session
def replay(
    session: Session,
    /,
    references: Sequence[str],
    only_stuck: bool,
    dry_run: bool,
    resubmit: bool,
    memory: str | None,
    time: str | None,
    form: str | None,
    **filters: Any,
) -> None:
    """Bring jobs up to date with the scheduler, or run them again.

    The command asks the scheduler about each job, and records any change of state that the tracker
    missed. It also retries releases, holds, cleanups and reports that were given up. It is safe to
    repeat, and safe while a daemon runs.

    Give jobs, filters or --stuck. A JOB is the tracker's id, a range such as 41-60, `last` for your
    latest submission, or CLUSTER:NATIVE_ID with the scheduler's id.
    """
    from tracker.cli import output
    from tracker.status import missing_daemon

    all_stuck = only_stuck and not references and not job_selection.filter_criteria(filters)
    jobs = None if all_stuck else job_selection.select_jobs(session, references, filters)
    results = session.tracker.replay(
        jobs, stuck=only_stuck, dry_run=dry_run, resubmit=resubmit, memory=memory, time=time
    )
    notable = [result for result in results if result.actions or result.problem]
    if form:
        output.print_json(list(map(as_row, results)))
    else:
        for result in notable:
            plan = [f"{'would ' if dry_run else ''}{action}" for action in result.actions]
            plan += [f"not done: {result.problem}"] if result.problem else []
            click.echo(escape_controls(f"Job {result.id}: {'; '.join(plan)}"))
    for warning in list(dict.fromkeys(filter(None, (r.warning for r in results))))[:_MAX_WARNINGS]:
        say(f"Warning: {warning}")
    if not results:
        say("No job is stuck." if all_stuck else "No job matches.")
    elif len(notable) < len(results):
        hint = "" if resubmit else "; --resubmit runs failed and cancelled jobs again"
        hint = "; `tracker stuck` has the next step" if only_stuck else hint
        say(f"Nothing to do for {count(len(results) - len(notable), 'job')}{hint}.")
    changed = [result.id for result in results if result.actions and not dry_run]
    if no_daemon := missing_daemon.for_jobs(session.context, changed):
        say(no_daemon)
    sys.exit(1 if any(result.problem for result in results) else 0)


@click.command(
    cls=Command, examples={"Check everything after a change to the settings": "tracker doctor"}
)
@click.option("--send-test", is_flag=True, help="Send a test message to each notify reporter.")
@format_options("json")
@pass_session
def doctor(session: Session, form: str | None, send_test: bool) -> None:
    """Check the installation, and say how to fix each fault.

    The command checks the settings, the state folder, the database, and each cluster, source and
    reporter. It changes nothing, and exits with 1 if it finds a fault.
    """
    from tracker.cli import output
    from tracker.operations.doctor import run_checks

    colours = {"ok": "green", "warning": "yellow", "fault": "red"}
    findings = []
    for finding in run_checks(session.config_file, send_test=send_test):
        findings.append(finding)
        if not form:
            status = click.style(finding.status.ljust(8), fg=colours[finding.status])
            click.echo(f"{status}{escape_controls(f'{finding.check}: {finding.detail}')}")
            if finding.fix:
                click.echo(escape_controls(f"{'':8}Fix: {finding.fix}"))
    if form:
        output.print_json(list(map(as_row, findings)))
    sys.exit(1 if any(finding.status == "fault" for finding in findings) else 0)
