"""What a job is to run, and with what. It is fixed when the job is created."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Spec:
    """Stored as JSON, so a new field needs a default and none may be renamed."""

    name: str
    argv: tuple[str, ...]
    """The whole command; for a script, it starts with the interpreter."""
    workdir: str
    environment: str
    """Names the job's variables, which are kept in a private file."""
    script: str | None = None
    """The stored copy of the script."""
    output: str | None = None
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
