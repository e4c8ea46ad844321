"""What a job is to run, and with what. Only a replay can change it."""

from dataclasses import dataclass

from tracker.core.serialization import Stored


@dataclass(frozen=True, slots=True, kw_only=True)
class Spec(Stored):
    name: str
    argv: tuple[str, ...]
    """The whole command; for a script, it starts with the interpreter."""
    workdir: str
    environment: str
    """Names the job's variables, which are kept in a private file."""
    script: str | None = None
    """The stored copy of the script."""
    output: str | None = None
    """An absolute path in which sbatch's fields, such as `%j`, are still to be expanded."""
    error: str | None = None
    export: str | None = None
    cpus: int | None = None
    ntasks: int | None = None
    nodes: int | None = None
    gpus: str | None = None
    memory_mb: int | None = None
    time_seconds: int | None = None
    partition: str | None = None
    account: str | None = None
    scheduler_options: tuple[str, ...] = ()
    realm: str = ""
    prepare: str | None = None
    cleanup: str | None = None
    require_line: tuple[str, ...] = ()
    require_file: tuple[str, ...] = ()
    array_shape: tuple[int, ...] = ()
    """For a task: the count, the lowest and the highest of its whole array's indices."""
