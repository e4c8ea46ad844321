"""This module stores jobs' environments.

They may hold secrets, so they are kept in private files and not in the database.
"""

import json
import uuid
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from tracker.system import limits
from tracker.system.files import write_private

_BASICS = ("HOME", "LOGNAME", "PATH", "SHELL", "USER")
"""A job gets these variables even with `--export none`."""


class Environment(NamedTuple):
    """An `Environment` holds a job's variables, and its submitter's umask and resource limits."""

    variables: dict[str, str]
    overridden: list[str]
    """The user set the variables with these names explicitly for this job."""
    limits: dict[str, int]


class EnvironmentFile:
    """An `EnvironmentFile` holds the environments of all the jobs that are created together."""

    def __init__(self, state_dir: Path, submitter: Mapping[str, str]) -> None:
        self._name = uuid.uuid4().hex
        self._path = file_of(state_dir, self._name)
        self._submitter = submitter
        self._bases: dict[str, Mapping[str, str]] = {}
        self._variants: dict[tuple[str, tuple[tuple[str, str], ...]], int] = {}

    def add(self, overrides: Mapping[str, str], *, export: bool, defaults: Sequence[str]) -> str:
        """Add one job's environment, and return the reference by which `load` finds it.

        The submitter's variables that start with one of `defaults` are kept even without `export`.
        """
        base = "all" if export else " ".join(("none", *defaults))
        if base not in self._bases:
            self._bases[base] = {
                name: value
                for name, value in self._submitter.items()
                if export or name in _BASICS or name.startswith(tuple(defaults))
            }
        number = self._variants.setdefault((base, tuple(overrides.items())), len(self._variants))
        return f"{self._name}:{number}"

    def save(self) -> None:
        content = {
            "bases": self._bases,
            "variants": list(self._variants),
            "limits": limits.current(),
        }
        write_private(self._path, json.dumps(content).encode(), durable=True)

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)


def load(state_dir: Path, reference: str) -> Environment:
    """Load the environment that a reference from `EnvironmentFile.add` names."""
    content = _read(file_of(state_dir, reference))
    base, pairs = content["variants"][int(reference.partition(":")[2])]
    overrides = dict(pairs)
    return Environment(
        content["bases"][base] | overrides, list(overrides), content.get("limits", {})
    )


@lru_cache(maxsize=4)
def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def file_of(state_dir: Path, reference: str) -> Path:
    """Return the path of the file that holds the referenced environment."""
    return state_dir / "environments" / f"{reference.partition(':')[0]}.json"
