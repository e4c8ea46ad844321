"""Turns requests into pending jobs. All are checked before any is stored."""

import hashlib
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from tracker.core.errors import InputError, TrackerError
from tracker.core.request import LONGEST_WORD, SHELL, Request
from tracker.core.spec import Spec
from tracker.core.states import Action, Reason
from tracker.core.tracked import Wish
from tracker.duties.context import Context
from tracker.duties.environments import EnvironmentFile
from tracker.duties.scripts import Script
from tracker.files import describe
from tracker.processes import user_name
from tracker.schedulers import patterns, registry
from tracker.schedulers.registry import Cluster
from tracker.store import backlog
from tracker.store.backlog import Added, NewJob

SOURCE = "submit"
"""The command line and Python are one source, so a key means the same in both."""


def create(context: Context, requests: Iterable[tuple[str, Request]]) -> Added:
    """Each request comes with how a message should refer to it, if there are several."""
    intake = _Intake(context)
    jobs = []
    for where, request in requests:
        try:
            jobs.append(intake.prepare(where, request))
        except InputError as error:
            raise InputError(f"{where}: {error}" if where else str(error)) from None
    return intake.store(jobs)


class _Intake:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._submitter = context.config.without_secrets(os.environ)
        self._environments = EnvironmentFile(context.config.state_dir, self._submitter)
        self._scripts: dict[str, Script] = {}
        # A hundred thousand rows tend to name the same few things.
        self._cluster = cache(self._usable_cluster)
        self._folder = cache(_existing_folder)

    def prepare(self, where: str, request: Request) -> NewJob:
        cluster = self._cluster(request.cluster)
        script = self._script(request.script) if request.script else None
        asked = cluster.interpret(
            script.directives if script else (),
            request.scheduler_options,
            self._submitter | request.env,
        )
        home = str(script.home(self._context.config.state_dir)) if script else None
        argv = (*script.interpreter, str(home), *request.args) if script else request.command or ()
        workdir = self._folder(request.workdir or asked.workdir or ".", "work directory")
        spec = Spec(
            name=request.name
            or _as_name(asked.name or (script.name if script else _program(argv))),
            argv=argv,
            workdir=workdir,
            environment=self._environments.add(
                request.env, export=request.export != "none", defaults=cluster.default_variables
            ),
            script=home,
            output=self._output(request.output or asked.output, workdir),
            error=self._output(request.error or asked.error, workdir),
            export=request.export,
            cpus=request.cpus,
            ntasks=request.ntasks,
            nodes=request.nodes,
            gpus=request.gpus,
            memory_mb=request.memory,
            time_seconds=None if request.time is None else math.ceil(request.time.total_seconds()),
            partition=request.partition,
            account=request.account,
            scheduler_options=asked.options,
            realm=asked.realm,
        )
        return NewJob(
            where=where,
            key=request.key,
            cluster=cluster.name,
            owner=user_name(),
            labels=request.labels,
            spec=spec,
            fingerprint=_fingerprint(cluster.name, spec, script, request.env, request.labels),
            lane=_lane(spec, script),
            wish=Wish(Action.HOLD, Reason.USER, user_name())
            if request.hold or asked.hold
            else None,
        )

    def store(self, jobs: list[NewJob]) -> Added:
        context = self._context
        try:
            for script in self._scripts.values():
                script.keep(context.config.state_dir)
            self._environments.save()
        except OSError as error:
            raise TrackerError(f"cannot write to the state folder: {describe(error)}") from error
        try:
            added = backlog.add(context.database, SOURCE, jobs, context.now())
        except InputError:
            self._environments.discard()
            raise
        if not added.created:
            self._environments.discard()
        return added

    def _usable_cluster(self, name: str | None) -> Cluster:
        cluster = registry.choose(self._context.config, self._context.clusters, name)
        cluster.check_installed()
        return cluster

    def _script(self, given: str) -> Script:
        if given not in self._scripts:
            self._scripts[given] = Script.read(_at_home(given))
        return self._scripts[given]

    def _output(self, pattern: str | None, workdir: str) -> str | None:
        """Slurm would fail the job without a word, after its wait in the queue."""
        if not pattern:
            return None
        pattern = _at_home(pattern)
        path = Path(workdir, pattern)
        if not patterns.has_fields(str(Path(pattern).parent)):
            self._folder(str(path.parent), "output's folder")
        if pattern.endswith("/") or os.path.isdir(path):  # noqa: PTH112 (it never raises)
            raise InputError(f"the output {path} is a folder; name a file in it")
        return patterns.absolute(pattern, workdir)


def _existing_folder(given: str, what: str) -> str:
    try:
        path = Path(_at_home(given)).absolute()
    except FileNotFoundError:
        raise InputError("the current folder no longer exists") from None
    try:
        if not path.is_dir():
            problem = "is not a folder" if path.exists() else "does not exist"
            raise InputError(f"the {what} {path} {problem}")
    except OSError as error:
        raise InputError(f"cannot use the {what} {path}: {error.strerror}") from None
    return str(path.resolve() if ".." in path.parts else path)


def _at_home(path: str) -> str:
    """No shell has expanded a `~` in a row, or after an equals sign."""
    return str(Path.home() / path[2:]) if path == "~" or path.startswith("~/") else path


def _program(argv: tuple[str, ...]) -> str:
    """For a command that was given as a string, its first word says more than `bash`."""
    words = argv[2].split() if argv[:2] == SHELL and argv[2:] else []
    return Path(words[0] if words else argv[0]).name


def _as_name(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text[:LONGEST_WORD]) or "job"


def _fingerprint(
    cluster: str, spec: Spec, script: Script | None, *mappings: Mapping[str, str]
) -> str:
    """Of what the user asked for. It is stored, so it must come out the same in every release."""
    argv = tuple(script.digest if script and word == spec.script else word for word in spec.argv)
    asked = replace(spec, argv=argv, script=None, environment="", realm="")
    return _digest(cluster, asked.to_json(), *(sorted(mapping.items()) for mapping in mappings))


def _lane(spec: Spec, script: Script | None) -> str:
    directives = script.directives if script else ()
    return _digest(spec.realm, spec.partition, spec.account, spec.scheduler_options, directives)[
        :12
    ]


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
