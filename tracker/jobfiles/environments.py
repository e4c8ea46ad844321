"""This module stores jobs' environments.

They may hold secrets, so they are kept in private files and not in the database.
"""

import errno
import json
import sys
import uuid
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from tracker.core.parameters import VARIABLE_PREFIX
from tracker.hosts.base import Host, HostDownError
from tracker.hosts.operations import Read
from tracker.system import limits
from tracker.system.files import write_private

_BASICS = ("HOME", "LOGNAME", "PATH", "SHELL", "USER")
"""A job gets these variables even with `--export none`."""


def _describes_a_job(name: str) -> bool:
    """Return whether the tracker gives jobs this variable.

    A submitter that is itself a job has these, and the job that it submits must not inherit them.
    """
    return name in ("TRACKER_JOB_ID", "TRACKER_ARRAY_INDEX") or name.startswith(VARIABLE_PREFIX)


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
    """This is the script's revision, from just before it was read."""

    def script_is_untouched(self, host: Host) -> bool:
        """Return whether the host has the user's script, as it was when the job was created."""
        if not (self.script and self.revision):
            return False
        try:
            return host.do(Read(PurePath(self.script), 0)).revision == self.revision
        except (OSError, HostDownError):
            return False


NO_ORIGIN = Origin()


class Environment(NamedTuple):
    """An `Environment` holds a job's variables, and its submitter's umask and resource limits."""

    variables: dict[str, str]
    overridden: list[str]
    """The user set the variables with these names explicitly for this job."""
    limits: dict[str, int]
    origin: Origin

    def on(self, host: Host, *, export: bool, defaults: Sequence[str]) -> "Environment":
        """Return the environment of the job itself, with the arguments that `add` was given.

        Another machine gets nothing of the submitter's. The job inherits from the login there.
        """
        if not host.is_remote:
            return self
        own = {name: self.variables[name] for name in self.overridden}
        variables = _inherited(host.environment, export, defaults) | own
        origin = self.origin._replace(script=None, revision=None)
        return Environment(variables, self.overridden, {}, origin)


def _inherited(
    variables: Mapping[str, str], export: bool, defaults: Sequence[str]
) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if export or name in _BASICS or name.startswith(tuple(defaults))
    }


_REMEMBERED = 4096
"""A job shares the variant of another only if that is among this many of the latest."""
_Variant = tuple[str, tuple[tuple[str, str], ...], Origin]
"""A variant has the name of its base, the variables that override the base's, and an origin."""


class EnvironmentFile:
    """An `EnvironmentFile` holds the environments of all the jobs that are created together."""

    def __init__(
        self,
        state_dir: Path,
        submitter: Mapping[str, str],
        own_limits: Mapping[str, int] | None = None,
    ) -> None:
        """`own_limits` are the submitter's, if that is not this process."""
        self._limits = dict(limits.current() if own_limits is None else own_limits)
        self._name = uuid.uuid4().hex
        self._path = Path(file_of(state_dir, self._name))
        self._submitter = {k: v for k, v in submitter.items() if not _describes_a_job(k)}
        self._bases: dict[str, Mapping[str, str]] = {}
        self._variants: list[bytes] = []
        """The base and the overrides of each variant are kept as JSON, which takes little room."""
        self._origins: list[Origin] = []
        self._reference_to = lru_cache(_REMEMBERED)(self._add_variant)

    def add(
        self,
        overrides: Mapping[str, str],
        *,
        export: bool,
        defaults: Sequence[str],
        origin: Origin = NO_ORIGIN,
    ) -> str:
        """Add one job's environment, and return the reference by which `Environments` finds it.

        The submitter's variables that start with one of `defaults` are kept even without `export`.
        """
        base = "all" if export else " ".join(("none", *defaults))
        if base not in self._bases:
            self._bases[base] = _inherited(self._submitter, export, defaults)
        return self._reference_to((base, tuple(overrides.items()), origin))

    def extend(self, reference: str, overrides: Mapping[str, str]) -> str:
        """Add an environment that is like one which was added before, but has more overrides."""
        base, earlier, origin = self._variant(reference)
        return self._reference_to((base, tuple({**dict(earlier), **overrides}.items()), origin))

    def __getitem__(self, reference: str) -> Environment:
        """Return an environment that was added, whether or not the file has been saved."""
        base, pairs, origin = self._variant(reference)
        overrides = dict(pairs)
        variables = {**self._bases[base], **overrides}
        return Environment(variables, list(overrides), self._limits, origin)

    def save(self) -> None:
        encode = cache(lambda value: json.dumps(value).encode())
        content = b'{"bases": %b, "variants": [%b], "origins": [%b], "limits": %b}' % (
            json.dumps(self._bases).encode(),
            b",".join(self._variants),
            b",".join(map(encode, self._origins)),
            json.dumps(self._limits).encode(),
        )
        write_private(self._path, content, durable=True)

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)

    def _add_variant(self, variant: _Variant) -> str:
        base, overrides, origin = variant
        self._variants.append(json.dumps((base, overrides)).encode())
        is_as_before = self._origins[-1:] == [origin]
        self._origins.append(self._origins[-1] if is_as_before else origin)
        return f"{self._name}:{len(self._variants) - 1}"

    def _variant(self, reference: str) -> _Variant:
        base, overrides = json.loads(self._variants[_number_in(reference)])
        return base, overrides, self._origins[_number_in(reference)]


class Environments:
    """An `Environments` reads stored environments from the tracker's own machine.

    It keeps the last few files, since one file serves all the jobs that were created together.
    """

    def __init__(self, host: Host) -> None:
        self._host = host.local
        self._contents: dict[PurePath, Any] = {}
        self._errors: dict[PurePath, OSError] = {}

    def fetch(self, references: Iterable[str]) -> None:
        """Read the files that these references need in one batch, and forget all others."""
        paths = {self._path_of(reference) for reference in references}
        self._contents = {path: self._contents[path] for path in paths & self._contents.keys()}
        self._errors = {}
        reads = [Read(path, sys.maxsize) for path in paths - self._contents.keys()]
        outcomes = self._host.perform(reads)
        for read in reads:
            try:
                self._contents[read.path] = json.loads(outcomes[read].data)
            except OSError as error:
                self._errors[read.path] = error
            except ValueError:
                self._errors[read.path] = OSError(errno.EIO, "It is damaged", str(read.path))

    def __getitem__(self, reference: str) -> Environment:
        """Return the environment that `EnvironmentFile.add` named, or raise `OSError`."""
        path = self._path_of(reference)
        if path not in self._contents and path not in self._errors:
            self.fetch([reference])
        if path in self._errors:
            raise self._errors[path].with_traceback(None)
        content, number = self._contents[path], _number_in(reference)
        base, pairs = content["variants"][number]
        overrides = dict(pairs)
        origin = Origin(*content["origins"][number]) if "origins" in content else NO_ORIGIN
        variables = content["bases"][base] | overrides
        return Environment(variables, list(overrides), content.get("limits", {}), origin)

    def inherited(self, reference: str) -> tuple[Mapping[str, str], Mapping[str, int]]:
        """Return the variables and the limits that a fetched environment has from its submitter."""
        content = self._contents[self._path_of(reference)]
        base, _ = content["variants"][_number_in(reference)]
        return content["bases"][base], content.get("limits", {})

    def _path_of(self, reference: str) -> PurePath:
        return file_of(self._host.state_dir, reference)


def _number_in(reference: str) -> int:
    return int(reference.partition(":")[2])


@lru_cache(maxsize=64)
def file_of(state_dir: PurePath, reference: str) -> PurePath:
    """Return the path of the file that holds the referenced environment."""
    return state_dir / "environments" / f"{reference.partition(':')[0]}.json"
