"""A Grid Engine cluster has these settings. docs/gridengine.md explains them."""

from pydantic import Field

from tracker.core.request import Word
from tracker.core.validation import Argv, Strict
from tracker.schedulers.commands import CommandSettings


class Commands(Strict):
    qsub: Argv = ("qsub",)
    qstat: Argv = ("qstat",)
    qacct: Argv = ("qacct",)
    qhold: Argv = ("qhold",)
    qrls: Argv = ("qrls",)
    qdel: Argv = ("qdel",)
    qconf: Argv = ("qconf",)


class GridEngineSettings(CommandSettings):
    accounting: bool = True
    parallel_environment: Word = "smp"
    mpi_environment: Word | None = None
    memory_resource: Word = "h_vmem"
    memory_per_slot: bool = True
    gpu_resource: Word = "gpu"
    gpus_per_slot: bool = False
    gpu_type_resource: Word | None = None
    commands: Commands = Field(default_factory=Commands)
