"""The `command` reporter runs a program for each transition, with JSON on its standard input."""

from contextlib import AbstractContextManager
from functools import cached_property

from pydantic import field_validator

from tracker.core.errors import TransientError, UnreachableError
from tracker.core.validation import Argv
from tracker.reporters.base import Delivery
from tracker.reporters.messages import Filters, Messenger, as_json
from tracker.system.shell import CommandError, NotStartedError, Shell, find, summarize


class CommandSettings(Filters):
    command: Argv

    @field_validator("command", mode="before")
    @classmethod
    def _require_a_list_with_a_program(cls, value: object) -> object:
        """Refuse a string, which is probably a line for a shell, and an empty program name.

        `Argv` allows an empty name, because a cluster never runs some of its commands.
        """
        if isinstance(value, str):
            raise ValueError("should be a list")
        if isinstance(value, list | tuple) and value and value[0] == "":
            raise ValueError("must start with a program")
        return value


class Command(Messenger[CommandSettings]):
    Settings = CommandSettings

    @cached_property
    def _shell(self) -> Shell:
        return Shell(self.settings.timeout)

    def send(self, delivery: Delivery) -> None:
        line = as_json(delivery) + b"\n"
        try:
            result = self._shell.run(
                self.settings.command, env=self.environment, cwd="/", stdin=line
            )
        except NotStartedError as error:
            raise UnreachableError(str(error)) from None
        except CommandError as error:
            raise TransientError(str(error)) from None
        if result.status:
            how = f"status {result.status}" if result.status > 0 else f"signal {-result.status}"
            error_text = summarize(result.stderr)
            raise TransientError(
                f"{result.program} ended with {how}" + (f": {error_text}" if error_text else "")
            )

    def check_health(self) -> str:
        try:
            return f"{find(self.settings.command[0])} can be run"
        except NotStartedError as error:
            raise UnreachableError(str(error)) from None

    def aborting(self) -> AbstractContextManager[None]:
        return self._shell.aborting()
