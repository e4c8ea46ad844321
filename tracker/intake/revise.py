"""This module works out the spec with which a stored job is to run again.

A spec does not say which of its values came from the script's directives. So the stored script is
interpreted as well as the new one. Where the two differ, and the spec has the old script's value,
it takes the new one's. Any other value came from an option, which overrides a directive as it did.
"""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import cache
from pathlib import PurePath
from typing import Any, NamedTuple

from tracker.context import Context
from tracker.core.arrays import Array
from tracker.core.errors import InputError, TrackerError
from tracker.core.job import JobSnapshot
from tracker.core.provenance import Provenance
from tracker.core.request import Request, RerunRequest, ResourceOverrides
from tracker.core.spec import Spec
from tracker.hosts.local import LocalHost
from tracker.intake import create, paths
from tracker.intake.places import Place, Places
from tracker.intake.provenance import Recorder
from tracker.intake.script_cache import ScriptCache
from tracker.intake.uploads import Uploads
from tracker.jobfiles import output_patterns, scripts
from tracker.jobfiles.environments import Environment, EnvironmentFile, Environments, Origin
from tracker.jobfiles.scripts import Script
from tracker.schedulers import registry
from tracker.schedulers.base import NativeOptions
from tracker.schedulers.registry import Cluster
from tracker.system.files import describe

_SAME_NAMES = ("cpus", "ntasks", "nodes", "gpus", "partition", "account")
"""A request and a spec have the same names for these resources."""
_INSTEAD = "give --script FILE, or --same-script to run the stored copy"
_STORED_UPLOADS = "The uploads are sent as they were stored. `tracker rerun` takes them anew."


class Revision(NamedTuple):
    """What a job's next attempt will run with."""

    spec: Spec
    provenance: Provenance
    lane: str | None = None
    """None if the job stays in its lane."""
    on_hold: bool = False
    remarks: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    """These say where a rerun may not do what the user expects."""
    """These sentences tell the user about the script."""


class _Candidate(NamedTuple):
    """A script that a job could run, and where the user keeps it."""

    script: Script | None
    origin: Origin


class Reviser:
    """A reviser serves one command. It writes nothing until `keep_files` is called."""

    def __init__(self, context: Context) -> None:
        self._context, self._here = context, LocalHost(context.config.state_dir)
        self._environments, self._scripts = Environments(self._here), ScriptCache()
        self._uploads = Uploads(context)
        self._files: dict[object, EnvironmentFile] = {}
        self._provenance = Recorder(context, context.command_line)
        self._stored_script = cache(self._read_stored_script)
        self._on_disk = cache(Script.read)
        self._origin_of = cache(paths.origin_of)
        self._places = Places()
        self._cluster = cache(self._usable_cluster)
        self._revised = cache(self._revise)

    def fetch(self, specs: Iterable[Spec]) -> None:
        """Read the environments of all these specs at once."""
        self._environments.fetch(spec.environment for spec in specs)

    def as_stored(self, job: JobSnapshot, spec: Spec, overrides: ResourceOverrides) -> Revision:
        """Return a replay's revision. Only the submission finds out if the job cannot run."""
        script, path, remarks = None, None, tuple[str, ...]()
        if spec.script:
            try:
                script = self._stored_script(spec.script)
                path = self._environment(spec).origin.script
            except InputError:
                pass
            else:
                remarks = self._warn_if_changed(script, path)
        if any(spec.upload_digests):
            remarks += (_STORED_UPLOADS,)
        host = self._context.host_of(job.cluster)
        provenance = self._provenance.of(host, spec, script, path)
        return Revision(_with_limits(spec, overrides), provenance, remarks=remarks)

    def revise(
        self, job: JobSnapshot, spec: Spec, wanted: RerunRequest, *, is_dependent: bool = False
    ) -> Revision:
        """Return a rerun's revision, or raise `InputError` for what `submit` would refuse.

        A job that only depends on those that were asked for keeps its script if the file is gone.
        """
        return self._revised(job.cluster, spec, wanted, job.policy.gated, is_dependent)

    def keep_files(self) -> None:
        """Write the new scripts and environments. Call this before storing a spec that has them."""
        try:
            for script in self._scripts:
                script.keep(self._context.config.state_dir)
            self._uploads.keep()
            for file in self._files.values():
                file.save()
        except OSError as error:
            raise TrackerError(f"cannot write to the state folder: {describe(error)}") from error

    def _revise(
        self, name: str, old: Spec, wanted: RerunRequest, is_gated: bool, is_dependent: bool
    ) -> Revision:
        cluster, environment = self._cluster(name), self._environment(old)
        stored = self._stored_script(old.script) if old.script else None
        present = _Candidate(stored, environment.origin)
        (script, origin), remarks = self._choose_script(present, wanted, is_dependent)

        own = {name: environment.variables[name] for name in environment.overridden}
        known = own if cluster.host.is_remote else environment.variables
        given = _given_options(cluster, old, present, known)
        before = _interpret(cluster, old, present, given, known)
        spec = _with_script(_with_resources(old, wanted, cluster), script, cluster)
        options, variables = (*given, *wanted.scheduler_options), known | wanted.env
        after = _interpret(cluster, spec, _Candidate(script, origin), options, variables)

        if after.interpreter and spec.script:
            spec = replace(spec, argv=(*after.interpreter, spec.script, *spec.arguments))
        spec, origin = self._with_workdir(cluster, spec, origin, before, after, is_gated)
        starts_later = is_gated or after.hold or after.has_dependency
        overrides = {k: v for k, v in own.items() if before.env.get(k) != v}

        def output(stream: str) -> str | None:
            pattern: str | None = getattr(old, stream)
            was, now = getattr(before, stream), getattr(after, stream)
            as_directed = was and Place.of(old).absolute(cluster.host.expand_home(was))
            if pattern != (as_directed or None) or (was, old.workdir) == (now, spec.workdir):
                return pattern
            has_its_own = spec.has_task_directories and not str(now).startswith(("/", "~/"))
            is_shared = now and now != os.devnull and output_patterns.letters(now).isdisjoint("ajJ")
            if old.sweep_name and is_shared and now != was and not has_its_own:
                raise InputError(f"all the jobs of its sweep would write to {now}; add %a")
            return self._places.output(cluster, Place.of(spec), now, starts_later=starts_later)

        spec = replace(
            spec,
            name=_name(old.name, old, before, spec, after),
            environment=self._add_environment(
                old, {**after.env, **overrides, **wanted.env}, origin
            ),
            output=output("output"),
            error=output("error"),
            scheduler_options=after.options,
            realm=old.realm if after.realm == before.realm else after.realm,
        )
        if old.sweep_name:
            spec = replace(spec, sweep_name=_name(old.sweep_name, old, before, spec, after))
        cautions = tuple[str, ...]()
        if not wanted.same_script:
            spec, about_uploads = self._uploads.take_again(spec)
            remarks += about_uploads
        if old.require_file:
            cautions += ("--require-file also accepts a file that an earlier attempt has left.",)
        if after.array != before.array:
            cautions += (_describe_changed_array(old),)
        if script and stored and script.directives != stored.directives:
            cautions += _describe_overrides(spec, wanted)
        return Revision(
            spec,
            self._provenance.of(cluster.host, spec, script, origin.script),
            create.lane_of(spec, script, after.destination),
            after.hold,
            remarks,
            cautions,
        )

    def _choose_script(
        self, present: _Candidate, wanted: RerunRequest, is_dependent: bool
    ) -> tuple[_Candidate, tuple[str, ...]]:
        """Return the script to run, and what the user should know about it."""
        stored, origin = present
        if stored is None:
            if wanted.script:
                raise InputError("it runs a program and not a script, so --script does not apply")
            return present, ()
        if wanted.same_script:
            change = " It has changed on disk." if self._has_changed(stored, origin.script) else ""
            return present, (f"The stored copy of {stored.name} is used.{change}",)
        path = self._here.expand_home(wanted.script) if wanted.script else origin.script
        if path and (wanted.script or self._is_readable(path)):
            found, script = self._origin_of(self._here, path), self._scripts.get(path)
            change = "has not changed" if script.text == stored.text else "has changed"
            change += "" if script.text == stored.text else ", and is used as it is now"
            origin = origin._replace(script=found.script, revision=found.revision)
            return _Candidate(script, origin), (f"The script {found.script or path} {change}.",)
        problem = (
            f"script {path} is gone, or cannot be read"
            if path
            else f"path of the script {stored.name} was not recorded"
        )
        if not is_dependent:
            raise InputError(f"the {problem}; {_INSTEAD}")
        return present, (f"The {problem}, so its stored copy is used.",)

    def _warn_if_changed(self, stored: Script, path: str | None) -> tuple[str, ...]:
        if path is None:
            return (
                f"This runs the stored copy of {stored.name}, whose path was not recorded. "
                "If you have edited the script, use `tracker rerun --script FILE`.",
            )
        if self._has_changed(stored, path):
            return (
                f"The script {path} has changed, but a replay runs the old copy. "
                "To run it as it is now, use `tracker rerun`.",
            )
        return ()

    def _has_changed(self, stored: Script, path: str | None) -> bool:
        if not (path and self._is_readable(path)):
            return False
        try:
            return self._on_disk(path).text != stored.text
        except InputError:
            return True

    def _is_readable(self, path: str) -> bool:
        """Return whether the path leads to a regular file. Reading a pipe could take for ever."""
        return self._origin_of(self._here, path).script is not None

    def _with_workdir(
        self,
        cluster: Cluster,
        spec: Spec,
        origin: Origin,
        before: NativeOptions,
        after: NativeOptions,
        is_gated: bool,
    ) -> tuple[Spec, Origin]:
        """Check the work directory, and follow a directive that has changed it."""
        host, workdir = cluster.host, spec.workdir
        if spec.has_own_directory:
            if not after.workdir:
                return spec, origin
            spec, workdir = replace(spec, has_own_directory=False), str(host.current_directory())
        is_overridden = before.workdir and not origin.directory
        if after.workdir != before.workdir and not is_overridden:
            start = origin.directory or workdir
            workdir = str(PurePath(start, host.expand_home(after.workdir or ".")))
            origin = origin._replace(directory=start if after.workdir else None)
        workdir = self._places.check_directory(
            host, workdir, "work directory", may_be_missing=is_gated
        )
        return replace(spec, workdir=workdir), origin

    def _add_environment(self, old: Spec, overrides: Mapping[str, str], origin: Origin) -> str:
        """Add the job's new environment, which still has the variables of its first submitter.

        Jobs that inherit the same variables share a file, as the rows of one native array must.
        """
        inherited, limits = self._environments.inherited(old.environment)
        key = (frozenset(inherited.items()), frozenset(limits.items()))
        if key not in self._files:
            self._files[key] = EnvironmentFile(self._context.config.state_dir, inherited, limits)
        return self._files[key].add(overrides, export=True, defaults=(), origin=origin)

    def _environment(self, spec: Spec) -> Environment:
        try:
            return self._environments[spec.environment]
        except OSError as error:
            raise InputError(f"cannot read its stored environment: {describe(error)}") from None

    def _read_stored_script(self, path: str) -> Script:
        try:
            return scripts.read_copy(self._here, path)
        except OSError as error:
            raise InputError(f"cannot read its stored script: {describe(error)}") from None

    def _usable_cluster(self, name: str) -> Cluster:
        return registry.choose(self._context.config, self._context.clusters, name)


def _given_options(
    cluster: Cluster, spec: Spec, script: _Candidate, variables: Mapping[str, str]
) -> tuple[str, ...]:
    """Return the spec's scheduler options without those that its adapter took from the script."""
    if not spec.scheduler_options:
        return ()
    directed = cluster.separate_options(_interpret(cluster, spec, script, (), variables).options)
    return tuple(o for o in cluster.separate_options(spec.scheduler_options) if o not in directed)


def _interpret(
    cluster: Cluster,
    spec: Spec,
    candidate: _Candidate,
    options: tuple[str, ...],
    variables: Mapping[str, str],
) -> NativeOptions:
    """Let the adapter check a request for the spec, and read its directives and its options."""
    script, origin = candidate
    request = Request.model_construct(
        script=(origin.script or script.name) if script else None,
        args=spec.arguments if script else (),
        command=None if script else spec.argv,
        workdir=spec.workdir,
        memory=spec.memory_mb,
        time=None if spec.time_seconds is None else timedelta(seconds=spec.time_seconds),
        scheduler_options=options,
        array=Array(spec.array_shape[1:]) if spec.array_shape else None,
        require_line=spec.require_line,
        require_file=spec.require_file,
        **{name: getattr(spec, name) for name in (*_SAME_NAMES, "export")},
    )
    return cluster.interpret(request, script, variables)


def _with_limits(spec: Spec, overrides: ResourceOverrides) -> Spec:
    if overrides.memory is not None:
        spec = replace(spec, memory_mb=overrides.memory)
    if overrides.time is not None:
        spec = replace(spec, time_seconds=math.ceil(overrides.time.total_seconds()))
    return spec


def _with_resources(spec: Spec, wanted: RerunRequest, cluster: Cluster) -> Spec:
    """Apply the wanted resources, and drop those that would override a new scheduler option."""
    flags = cluster.resources_in(wanted.scheduler_options)
    dropped: dict[str, Any] = dict.fromkeys(flags)
    given = {name: value for name in _SAME_NAMES if (value := getattr(wanted, name)) is not None}
    spec = replace(_with_limits(replace(spec, **dropped), wanted), **given)
    for name, flag in flags.items():
        if getattr(spec, name) is not None:
            raise InputError(f"{flag} and another option ask for the same resource; give only one")
    return spec


def _with_script(spec: Spec, script: Script | None, cluster: Cluster) -> Spec:
    if script is None:
        return spec
    path = str(script.home(cluster.host.state_dir))
    return replace(spec, script=path, argv=(*script.interpreter, path, *spec.arguments))


def _name(name: str, old: Spec, before: NativeOptions, new: Spec, after: NativeOptions) -> str:
    """Return the name that the new script gives the job, unless an option has named it."""
    was, now = (
        native.name or (spec.script and PurePath(spec.script).name)
        for spec, native in ((old, before), (new, after))
    )
    return create.as_name(now) if now and was and name == create.as_name(was) else name


def _describe_changed_array(spec: Spec) -> str:
    if spec.sweep_name or not spec.array_shape:
        raise InputError("it now asks for an array, but a rerun adds no jobs; submit it anew")
    return "The script asks for another array now, but the jobs keep their indices and their limit."


def _describe_overrides(spec: Spec, wanted: RerunRequest) -> tuple[str, ...]:
    """Name the earlier options that would keep an edit of the directives from having an effect."""
    kept = {name: getattr(spec, name) for name in _SAME_NAMES}
    kept |= {"memory": spec.memory_mb, "time": spec.time_seconds}
    names = [
        f"--{k}" for k, value in kept.items() if value is not None and getattr(wanted, k) is None
    ]
    remark = f"Its directives have changed. None can override the job's own {', '.join(names)}."
    return (remark,) if names else ()
