"""A Slurm cluster has these settings. docs/slurm.md explains them."""

from pydantic import Field

from tracker.core.validation import Argv, Strict
from tracker.schedulers.commands import CommandSettings


class Commands(Strict):
    sbatch: Argv = ("sbatch",)
    squeue: Argv = ("squeue",)
    sacct: Argv = ("sacct",)
    scontrol: Argv = ("scontrol",)
    scancel: Argv = ("scancel",)


class SlurmSettings(CommandSettings):
    accounting: bool = True
    wrapper: bool | None = None
    commands: Commands = Field(default_factory=Commands)
