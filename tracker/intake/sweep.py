"""This module turns a table of values into a job for each row, as the tasks of one array.

Checking a request is slow, so it is done once for each set of resources. Each row then gets a copy
of that spec with its own texts, so that nothing which reads a spec has to know about placeholders.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tracker.core.arrays import Array
from tracker.core.command_line import suggests_a_secret
from tracker.core.errors import InputError
from tracker.core.parameters import names_in, variable_of
from tracker.core.request import LONGEST_WORD, Request
from tracker.core.sizes import SubmissionSize
from tracker.core.transfers import check_download
from tracker.core.validation import validate
from tracker.intake import paths
from tracker.intake.create import Intake, as_name
from tracker.intake.parameter_table import Table, Values
from tracker.intake.places import Place
from tracker.intake.sweep_templates import SweepTemplates, pattern_filler, refuse_misplaced
from tracker.intake.uploads import Taken
from tracker.jobfiles import output_patterns
from tracker.store.new_jobs import NewJob, Row

_MAX_REMARKS = 8
_STREAMS = ("output", "error")
_DIRECTIVE = re.compile(r"#[A-Z]+\s+-")
_ROOM_OF_A_VARIABLE = 64
"""A variable takes about this much room beside its value."""


@dataclass(frozen=True)
class _Base:
    """A base is the checked job from which the rows with the same resources are made."""

    job: NewJob

    @cached_property
    def place(self) -> Place:
        return Place.of(self.job.spec)

    @cached_property
    def stored(self) -> dict[str, Any]:
        """Return the fields of its spec as they are stored, marked as those of a sweep's row."""
        spec = self.job.spec
        return dict(json.loads(replace(spec, sweep_name=spec.name).to_json()))


def _limit_of(array: object) -> int | None:
    """Return N for `%N`, which is all that a sweep takes of an array's notation."""
    if array is None or array == "":
        return None
    if not re.fullmatch(r"%\d{1,9}", str(array), re.ASCII):
        raise InputError(
            "a sweep's indices count its rows, so its array can only be a limit, such as %4 to run "
            "four at a time; for an index of your own, add a parameter"
        )
    return int(str(array)[1:]) or None


class Sweep:
    """A `Sweep` prepares the jobs for one table. Each method raises `InputError` for bad input."""

    def __init__(self, intake: Intake, options: Mapping[str, Any], table: Table) -> None:
        """Take the options by the names of a request's fields, with their placeholders."""
        self._limit = _limit_of(options.get("array"))
        self._intake, self._options, self._table = intake, options, table
        try:
            refuse_misplaced(options, table.names)
            cluster = intake.cluster(options.get("cluster"))
            self._templates = SweepTemplates(options, table.names, cluster.host.user.home)
        except ValueError as error:
            raise InputError(str(error)) from None
        for name, template in self._templates.env.items():
            if template.columns and name.startswith(cluster.default_variables):
                raise InputError(f"env: {name} is for the scheduler; give its option instead")
        self._host, self._own_directory = cluster.host, paths.new_directory_name()
        self._variables = list(map(variable_of, table.names))
        self._streams = {name: pattern_filler(it) for name, it in self._templates.streams.items()}
        self._bases: dict[object, _Base] = {}
        self._writers: dict[object, int] = {}
        script = intake.script(cluster, options["script"]) if "script" in options else None
        self._directives = script.directives if script else ()
        self._reads_arguments = script is not None and cluster.reads_arguments(script)

    @property
    def unused(self) -> list[str]:
        """Return the parameters that no placeholder names."""
        return [name for name in self._table.names if name not in self._templates.used]

    @property
    def warnings(self) -> list[str]:
        """Return a sentence for each parameter in a directive, where nothing is filled in."""
        lines = (line for line in self._directives if _DIRECTIVE.match(line))
        named = {name for line in lines for name in names_in(line)}
        return [
            f"{{{name}}} is not filled in within a directive; give that as an option."
            for name in self._table.names
            if name in named
        ][:_MAX_REMARKS]

    @property
    def notes(self) -> list[str]:
        """Return a sentence for each parameter whose name suggests a secret."""
        return [
            f"lists and reports show the values of {name}. Give a secret with --env instead."
            for name in filter(suggests_a_secret, self._table.names)
        ][:_MAX_REMARKS]

    def prepare(self) -> NewJob:
        """Check every row, and return the array to store. Nothing of it is written."""
        table, rows, has_uploads = self._table, [], False
        size, digest = SubmissionSize(), hashlib.sha256()
        for index, values in enumerate(table.rows):
            try:
                base = self._base_for(values)
                own, variables = self._fill(base, values)
                taken = self._take_uploads(base, values)
                if taken.paths:
                    own |= {"upload": taken.paths, "upload_digests": taken.digests}
                    has_uploads = True
                self._check_outputs(base, own, index)
                row = self._row(base, own, variables, values)
                room = (
                    len(row.spec)
                    + len("".join(variables.values()))
                    + _ROOM_OF_A_VARIABLE * len(variables)
                )
                size.add(1, dependencies=len(base.job.after), text=room)
            except (InputError, ValueError) as error:
                if not index and not self._templates.resource_columns and not self._bases:
                    raise InputError(str(error)) from None  # No value is to blame.
                raise InputError(f"{self._describe(index)}: {error}") from None
            rows.append(row)
            if base.job.key:
                digest.update("\0".join((base.job.fingerprint, *values, "")).encode())
                digest.update("".join(taken.identities).encode())
        digest.update(ascii((table.names, self._texts_with_placeholders())).encode())
        digest.update(f"%{self._limit}".encode() if self._limit else b"")
        array = Array(tuple(range(len(rows))), self._limit)
        first = self._first
        policy = first.policy.with_uploads() if has_uploads else first.policy
        fingerprint = digest.hexdigest()[:32]
        return replace(first, array=array, rows=rows, policy=policy, fingerprint=fingerprint)

    @property
    def _first(self) -> NewJob:
        return next(iter(self._bases.values())).job

    def _texts_with_placeholders(self) -> list[object]:
        """Return the options that a base's fingerprint does not cover as they were written."""
        names = ("args", "command", "name", *_STREAMS, "require_line", "require_file")
        given = ((name, self._options.get(name)) for name in (*names, "upload", "download"))
        return [(name, it if isinstance(it, str) else list(it)) for name, it in given if it]

    def _base_for(self, values: Values) -> _Base:
        templates = self._templates
        key = [values[column] for column in templates.resource_columns]
        if self._reads_arguments:
            key += (fill(values) for fill in templates.words)
        if (base := self._bases.get(tuple(key))) is None:
            request = self._request_for(values)
            job = self._intake.prepare("", request, sweep_directory=self._own_directory)
            if self._bases and job.spec.workdir != self._first.spec.workdir:
                raise InputError("all the jobs of a sweep must have the same work directory")
            count = len(self._table.rows)
            spec = replace(job.spec, array_shape=(count, 0, count - 1))
            base = self._bases[tuple(key)] = _Base(replace(job, spec=spec))
        return base

    def _request_for(self, values: Values) -> Request:
        """Return the request for a row's resources. It stands for all the rows that share them."""
        templates, options = self._templates, dict(self._options)
        options |= templates.resources(values) | {"array": "0"}
        options |= {name: [fill(values) for fill in it] for name, it in templates.checks.items()}
        if "script" in options:
            options["args"] = [fill(values) for fill in templates.words]
        if templates.name:
            options["name"] = None if templates.name.columns else templates.name.fill(values)
        for stream, template in templates.streams.items():
            # Only the directory before the first placeholder is the same for all rows.
            options[stream] = template.texts[0] + ("%j" if template.columns else "")
        return validate(Request, options, noun="option")

    def _fill(self, base: _Base, values: Values) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the fields that a row's spec has to itself, and its variables."""
        templates = self._templates
        words = (fill(values) for fill in templates.words)
        own: dict[str, Any] = {"argv": [*base.job.spec.program, *words]}
        if templates.name:
            name = templates.name.fill(values)
            is_valid = name.isprintable() and 0 < len(name) <= LONGEST_WORD
            own["name"] = name if is_valid else as_name(name)
        for stream, fill in self._streams.items():
            pattern = fill(values)
            if pattern.rpartition("/")[2] in ("", ".", ".."):
                raise InputError(f"{stream}: {pattern!r} is not the name of a file")
            own[stream] = base.place.absolute(pattern)
        for check, fillers in templates.checks.items():
            if fillers:
                own[check] = [fill(values) for fill in fillers]
        for glob in own.get("download", ()):
            check_download(glob)
        variables = dict(zip(self._variables, values, strict=True))
        for name, template in templates.env.items():
            variables[name] = template.fill(values)
        return own, variables

    def _take_uploads(self, base: _Base, values: Values) -> Taken:
        given = [template.fill(values) for template in self._templates.uploads]
        if not all(given):
            raise InputError("upload: must not be empty")
        return self._intake.uploads.take(self._host, base.job.spec, given, base.job.after)

    def _row(
        self, base: _Base, own: Mapping[str, Any], variables: Mapping[str, str], values: Values
    ) -> Row:
        environment = self._intake.environments.extend(base.job.spec.environment, variables)
        spec = {**base.stored, **own, "environment": environment}
        parameters = dict(zip(self._table.names, values, strict=True))
        return Row(spec["name"], json.dumps(spec), base.job.lane, parameters)

    def _check_outputs(self, base: _Base, own: Mapping[str, Any], index: int) -> None:
        """Refuse a row that would overwrite another's output, and so show the wrong log."""
        for stream in _STREAMS:
            pattern = own.get(stream) or base.stored.get(stream)
            if pattern is None or pattern == os.devnull:
                continue
            letters = output_patterns.letters(pattern) if "%" in pattern else set()
            if "%" in pattern and (unknown := output_patterns.unknown_fields(pattern)):
                raise InputError(f"{stream}: a sweep cannot use the field {unknown[0]}")
            if letters.isdisjoint("ajJ"):
                name = own.get("name", base.job.spec.name) if "x" in letters else None
                if (other := self._writers.setdefault((pattern, name), index)) != index:
                    raise InputError(
                        f"its {stream}, {pattern}, is also that of {self._describe(other)}; give "
                        f"--{stream} a name with %a, or with placeholders that tell the jobs apart"
                    )

    def _describe(self, index: int) -> str:
        """Return the words by which a message refers to a row."""
        return self._table.places[index] or f"job {index + 1} of the grid"
