"""The `command` reporter: runs a program for each transition, with JSON on its standard input."""

from contextlib import AbstractContextManager
from functools import cached_property

from pydantic import Field, field_validator

from tracker.core.errors import TransientError, UnreachableError
from tracker.reporters.base import Delivery
from tracker.reporters.messages import Filters, Messenger, as_json
from tracker.system.shell import CommandError, NotStartedError, Shell, find, summarize


class CommandSettings(Filters):
    command: tuple[str, ...] = Field(min_length=1)

    @field_validator("command")
    @classmethod
    def _check_the_command(cls, command: tuple[str, ...]) -> tuple[str, ...]:
        """A relative path would mean another program in each folder that the tracker is run in."""
        program = command[0]
        if not program or ("/" in program and not program.startswith(("/", "~/"))):
            raise ValueError(f"give {program!r} as a full path, or as a name on PATH")
        if any("\0" in argument for argument in command):
            raise ValueError("must not hold a NUL")
        return command


class Command(Messenger[CommandSettings]):
    Settings = CommandSettings

    @cached_property
    def _shell(self) -> Shell:
        return Shell(self.settings.timeout)

    def send(self, delivery: Delivery) -> None:
        line = as_json(delivery) + b"\n"
        try:
            done = self._shell.run(self.settings.command, env=self.environment, cwd="/", stdin=line)
        except NotStartedError as error:
            raise UnreachableError(str(error)) from None
        except CommandError as error:
            raise TransientError(str(error)) from None
        if done.status:
            how = f"status {done.status}" if done.status > 0 else f"signal {-done.status}"
            said = summarize(done.stderr)
            raise TransientError(f"{done.program} ended with {how}" + (f": {said}" if said else ""))

    def check_health(self) -> str:
        try:
            return f"{find(self.settings.command[0])} can be run"
        except NotStartedError as error:
            raise UnreachableError(str(error)) from None

    def aborting(self) -> AbstractContextManager[None]:
        return self._shell.aborting()
