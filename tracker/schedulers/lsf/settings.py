"""An LSF cluster has these settings. docs/lsf.md explains them."""

from pydantic import Field

from tracker.core.validation import Argv, Strict
from tracker.schedulers.commands import CommandSettings


class Commands(Strict):
    bsub: Argv = ("bsub",)
    bjobs: Argv = ("bjobs",)
    bhist: Argv = ("bhist",)
    bstop: Argv = ("bstop",)
    bresume: Argv = ("bresume",)
    bkill: Argv = ("bkill",)


class LsfSettings(CommandSettings):
    memory_per_slot: bool = False
    memory_limit_per_slot: bool = False
    max_array_size: int = Field(1000, ge=1, le=2**31 - 2)
    event_logs: int = Field(10, ge=0, le=100)
    commands: Commands = Field(default_factory=Commands)
