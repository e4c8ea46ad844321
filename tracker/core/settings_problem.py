"""This module describes why settings are not in effect."""

from dataclasses import dataclass
from typing import Literal

from tracker.core.errors import InputError


@dataclass(frozen=True, slots=True)
class SettingsProblem:
    """A settings problem is one reason why the tracker does not work as the settings say."""

    cause: Literal["bad_settings", "needs_restart", "cut_off", "no_daemon"]
    words: str
    """The tracker's own description quotes no value, so it is safe to show to others."""
    next_step: str
    said: str | None = None
    """This detail may quote the settings."""
    cluster: str | None = None

    @property
    def explanation(self) -> str:
        return ": ".join(filter(None, (self.words, self.said)))


class SettingsRefusedError(InputError):
    """The settings are valid, but to work with them would cut live jobs off from their tracker."""

    def __init__(self, problem: SettingsProblem) -> None:
        super().__init__(f"{problem.explanation}; {problem.next_step}")
        self.problem = problem
