"""This module stores jobs' environments.

They may hold secrets, so they are kept in private files and not in the database.
"""

import json
import uuid
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from tracker.jobfiles.scripts import revision_of
from tracker.system import limits
from tracker.system.files import write_private

_BASICS = ("HOME", "LOGNAME", "PATH", "SHELL", "USER")
"""A job gets these variables even with `--export none`."""
_OF_ANOTHER_JOB = ("TRACKER_JOB_ID", "TRACKER_ARRAY_INDEX")
"""A submitter that is itself a job has these, and the job that it submits must not inherit them."""


class Origin(NamedTuple):
    """An `Origin` records how a job was submitted, where that shows in the job as it runs.

    None of this is in the job's spec, because it does not make the job a different one for a key.
    """

    script: str | None = None
    """This is the absolute path of the user's own script, if that is a regular file."""
    directory: str | None = None
    """This is the submitter's directory, if a directive chose another work directory."""
    stepped_array: str | None = None
    """These are the array's ranges as they were written, if one has a step."""
    revision: str | None = None
    """This is what `revision_of` gave for the script just before it was read."""

    @property
    def script_is_untouched(self) -> bool:
        """Return whether nobody has written, replaced or deleted the script since it was read."""
        return (
            bool(self.script and self.revision) and revision_of(str(self.script)) == self.revision
        )


NO_ORIGIN = Origin()


class Environment(NamedTuple):
    """An `Environment` holds a job's variables, and its submitter's umask and resource limits."""

    variables: dict[str, str]
    overridden: list[str]
    """The user set the variables with these names explicitly for this job."""
    limits: dict[str, int]
    origin: Origin


class EnvironmentFile:
    """An `EnvironmentFile` holds the environments of all the jobs that are created together."""

    def __init__(self, state_dir: Path, submitter: Mapping[str, str]) -> None:
        self._name = uuid.uuid4().hex
        self._path = file_of(state_dir, self._name)
        self._submitter = {k: v for k, v in submitter.items() if k not in _OF_ANOTHER_JOB}
        self._bases: dict[str, Mapping[str, str]] = {}
        self._variants: dict[tuple[str, tuple[tuple[str, str], ...], Origin], int] = {}

    def add(
        self,
        overrides: Mapping[str, str],
        *,
        export: bool,
        defaults: Sequence[str],
        origin: Origin = NO_ORIGIN,
    ) -> str:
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
        variant = (base, tuple(overrides.items()), origin)
        number = self._variants.setdefault(variant, len(self._variants))
        return f"{self._name}:{number}"

    def save(self) -> None:
        content = {
            "bases": self._bases,
            "variants": [(base, overrides) for base, overrides, _ in self._variants],
            "origins": [origin for *_, origin in self._variants],
            "limits": limits.current(),
        }
        write_private(self._path, json.dumps(content).encode(), durable=True)

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)


def load(state_dir: Path, reference: str) -> Environment:
    """Load the environment that a reference from `EnvironmentFile.add` names."""
    content = _read(file_of(state_dir, reference))
    number = int(reference.partition(":")[2])
    base, pairs = content["variants"][number]
    overrides = dict(pairs)
    origin = Origin(*content["origins"][number]) if "origins" in content else NO_ORIGIN
    variables = content["bases"][base] | overrides
    return Environment(variables, list(overrides), content.get("limits", {}), origin)


@lru_cache(maxsize=4)
def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def file_of(state_dir: Path, reference: str) -> Path:
    """Return the path of the file that holds the referenced environment."""
    return state_dir / "environments" / f"{reference.partition(':')[0]}.json"
