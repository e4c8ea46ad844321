"""This module defines the `accept-settings` command."""

import click

from tracker.cli.help_layout import Command
from tracker.cli.session import Session, pass_session, say


@click.command(
    "accept-settings",
    cls=Command,
    examples={"Go on with changed settings, although jobs are live": "tracker accept-settings"},
)
@pass_session
def accept_settings(session: Session) -> None:
    """Use settings that may not reach the live jobs.

    The tracker holds back a change that may cut live jobs off from their cluster, their state
    folder or their database, and `tracker stuck` lists it. Use this command if the new settings do
    reach them, or if the old place is gone for good.

    Jobs that are then not found fail as lost, and jobs in an old database are not tracked any more.
    """
    from tracker.core.settings_problem import SettingsRefusedError
    from tracker.reconfigure import last_good, locations

    accepted = []
    if problem := last_good.left_behind(session.config):
        if problem.cause == "needs_restart":
            raise SettingsRefusedError(problem)
        last_good.remember(session.config)
        accepted.append(problem)
    accepted += locations.accept(session.context)
    for problem in accepted:
        say(f"Accepted that {problem.words}.")
    if not accepted:
        say("No change to the settings is being held back.")
