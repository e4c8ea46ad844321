"""What a job is to run, and with what. It is fixed when the job is created."""

import json
from dataclasses import dataclass, fields
from typing import Any, Self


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

    def to_json(self) -> str:
        """Defaults are left out, so a field that is added later changes no job's text."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return json.dumps({field.name: value for field, value in values if value != field.default})

    @classmethod
    def from_json(cls, text: str) -> Self:
        values: dict[str, Any] = json.loads(text)
        values.update({name: tuple(value) for name, value in values.items() if type(value) is list})
        return cls(**values)
