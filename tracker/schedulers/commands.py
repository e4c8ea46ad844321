"""This module has the base class for schedulers that are driven by command-line tools."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeVar

from tracker.core.chunks import chunks
from tracker.core.errors import InputError
from tracker.core.records import NotSetUp, Rejected, SubmitResult, TryLater, Unclear
from tracker.core.states import Action
from tracker.core.validation import Strict
from tracker.schedulers import qsub_kinds
from tracker.schedulers.base import ActionFailure, ClusterSettings, QueryFailedError, Scheduler
from tracker.schedulers.ids import IdFormat
from tracker.system.shell import (
    CommandError,
    NotStartedError,
    Result,
    TooLongError,
    summarize,
)


class CommandSettings(ClusterSettings):
    commands: Strict
    """Each scheduler has its own model here, with an `Argv` field for each of its commands."""


class ActionCommand(NamedTuple):
    """An `ActionCommand` is the command line that holds, releases or cancels a batch of jobs."""

    name: str
    """The name is a key of the cluster's `commands` setting."""
    arguments: Sequence[str] = ()
    format_ids: Callable[[Sequence[str]], Sequence[str]] = list
    """This function turns the ids into the last arguments. By default each id is one argument."""


S = TypeVar("S", bound=CommandSettings)


class CommandScheduler(Scheduler[S]):
    """A `CommandScheduler` is an adapter that runs its scheduler's commands."""

    title: ClassVar[str]
    """The title is the scheduler's name as messages write it."""
    id_format: ClassVar[IdFormat]
    action_commands: ClassVar[Mapping[Action, ActionCommand]]
    ids_per_action: ClassVar[int] = 500
    query_commands: ClassVar[Sequence[str] | None] = None
    """These commands read the queue and accounting. None stands for all the commands."""
    server_variables: ClassVar[Sequence[str]] = ()
    """These variables choose the server that the commands contact."""

    def check_installed(self) -> None:
        if problem := self._wrong_qsub():
            raise InputError(problem)
        for name, argv in self.needed_commands().items():
            try:
                self.host.find_program(argv[0])
            except NotStartedError as error:
                table = f"clusters.{self.name}"
                fix = f"load it in {table}.ssh.setup" if self.host.is_remote else "fix PATH"
                raise InputError(
                    f"the cluster {self.name!r} needs {self.title}'s {name}, but {error}; "
                    f"{fix}, or set {table}.commands.{name}"
                ) from None

    def describe_commands(self) -> str | None:
        if "qsub" not in self.needed_commands():
            return None
        kind = self._qsub_kind()
        return f"its qsub is {kind.title}'s" if kind else "its qsub does not say whose it is"

    def check_adoptable(self, native_id: str) -> None:
        self.id_format.check_adoptable([native_id])

    def has_no_commands(self) -> bool:
        if self.settings.commands.model_fields_set or self.settings.ssh:
            return False
        for argv in self.needed_commands().values():
            with suppress(NotStartedError):
                self.host.find_program(argv[0])
                return False
        return True

    def act(
        self, action: Action, realm: str, native_ids: Sequence[str]
    ) -> dict[str, ActionFailure]:
        failures: dict[str, ActionFailure] = {}
        for ids in chunks(native_ids, self.ids_per_action):
            try:
                if valid := self.id_format.keep_valid(ids):
                    failures |= self.act_on(action, realm, valid)
            except QueryFailedError as error:
                never_ran = isinstance(error.__cause__, NotStartedError)
                failures |= dict.fromkeys(ids, ActionFailure(str(error), had_no_effect=never_ran))
        return failures

    @abstractmethod
    def act_on(self, action: Action, realm: str, ids: Sequence[str]) -> dict[str, ActionFailure]:
        """Act on one batch of well-formed ids with `run_action`, and return the failures by id."""

    def run_action(self, action: Action, realm: str, ids: Sequence[str]) -> Result:
        """Run the command that `action_commands` lists for the action."""
        name, arguments, format_ids = self.action_commands[action]
        command = getattr(self.settings.commands, name)
        return self.run([*command, *self.realm_arguments(realm), *arguments, *format_ids(ids)])

    def realm_arguments(self, realm: str) -> Sequence[str]:
        """Return the arguments that send an action to a realm, if the ids alone do not."""
        return ()

    def needed_commands(self) -> dict[str, Sequence[str]]:
        """Return the commands that must be installed, by their names in the settings."""
        return dict(self.settings.commands)

    def query_settings(self) -> Mapping[str, object]:
        commands = self.settings.commands.model_dump(exclude_defaults=True)
        chosen = {
            f"commands.{name}": commands[name]
            for name in self.query_commands or commands
            if name in commands
        }
        if ssh := self.settings.ssh:  # The login's variables are not known without a connection.
            route = ssh.model_dump(exclude_defaults=True, exclude={"state_dir"})
            return chosen | {f"ssh.{name}": value for name, value in route.items()}
        return chosen | {
            f"${name}": self.environment[name]
            for name in self.server_variables
            if name in self.environment
        }

    def command_environment(self) -> Mapping[str, str]:
        """Return the environment for queries and actions.

        It must leave out any variable that would hide jobs, or change how they are printed.
        """
        return self.environment

    def run(self, argv: Sequence[str]) -> Result:
        """Run a query or an action, and return its result whatever the exit status.

        Raise `QueryFailedError` if the command could not be started or was cut short.
        """
        try:
            return self.host.run(argv, env=self.command_environment(), cwd="/")
        except CommandError as error:
            raise QueryFailedError(str(error)) from error

    def run_submit_command(
        self,
        argv: Sequence[str],
        read: Callable[[Result], SubmitResult],
        *,
        env: Mapping[str, str],
        cwd: str,
        limits: Mapping[str, int] | None = None,
        stdin: bytes | None = None,
    ) -> SubmitResult:
        """Run the command that submits a job, and classify its result with `read`.

        A command that could not be started has certainly submitted nothing. One that was cut short
        may have submitted the job, so the outcome is `Unclear`.
        """
        if problem := self._wrong_qsub():
            return NotSetUp(problem)
        try:
            return read(self.host.run(argv, env=env, cwd=cwd, stdin=stdin, limits=limits))
        except TooLongError as error:
            return Rejected(str(error))
        except NotStartedError as error:
            return TryLater(str(error), outage=True)
        except CommandError as error:
            return Unclear(str(error))

    @cached_property
    def _identified(self) -> dict[Sequence[str], qsub_kinds.QsubKind | None]:
        return {}

    def _qsub_kind(self) -> qsub_kinds.QsubKind | None:
        """Return whose `qsub` the cluster has, if it has one. An answer is asked for only once."""
        qsub = self.needed_commands().get("qsub", ())
        if qsub and qsub not in self._identified:
            with suppress(CommandError):  # Whatever needs the command will report that.
                self._identified[qsub] = qsub_kinds.identify(self.host, qsub)
        return self._identified.get(qsub)

    def _wrong_qsub(self) -> str | None:
        """Return the problem and its fix, if the cluster's `qsub` is another scheduler's."""
        kind, table = self._qsub_kind(), f"clusters.{self.name}"
        is_of_the_three = any(self.title == it.title for it in qsub_kinds.KINDS)
        if kind is None or kind.title == self.title or not is_of_the_three:
            return None
        fix = f'set {table}.scheduler = "{kind.scheduler}"'
        if self.name == self.settings.scheduler:  # The cluster may exist without any settings.
            fix = f"use a cluster for {kind.title}, which is --cluster {kind.scheduler} by default"
        return (
            f"the cluster {self.name!r} is for {self.title}, but its qsub is {kind.title}'s; "
            f"{fix}, or name {self.title}'s commands in {table}.commands"
        )


def trusted(result: Result, warning: str) -> str:
    """Return a query's standard output, if `check_query` finds that it can be trusted."""
    check_query(result, warning)
    return result.stdout


def check_query(result: Result, warning: str) -> None:
    """Raise `QueryFailedError` if a query failed, or if it printed any line on standard error that
    does not match the pattern `warning`.
    """
    messages = [line for line in result.stderr.splitlines() if line.strip()]
    if result.status or not all(re.match(warning, line) for line in messages):
        raise QueryFailedError(result.complaint)


def unreadable(program: str, text: str) -> QueryFailedError:
    """Return the error to raise for output that cannot be parsed. It quotes the output's start."""
    sample = summarize(text[:300].replace("\x1f", "|"))
    return QueryFailedError(f"{program} printed something unexpected: {sample}")
