"""This module gives sbatch's options their meaning, in terms of the tracker's own options.

On Slurm, what the tracker has no option for is passed on. On other schedulers it is refused.
"""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracker.cli.session import say
from tracker.core.errors import InputError
from tracker.core.states import Reason, State
from tracker.jobfiles import scripts
from tracker.schedulers import registry
from tracker.schedulers.slurm import options as sbatch
from tracker.system.files import open_regular

if TYPE_CHECKING:
    from tracker.context import Context
    from tracker.core.public import Job
    from tracker.core.request import Request

_EXPORTED = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")
"""This matches one entry of `--export`. A comma between quotation marks does not end it."""
_BEYOND_OUR_FORMS = {"nodes": r"\d+[kKmM]|\d+[kKmM]?[-,][\d,:kKmM]+", "gpus": r".+,.+"}
"""Only sbatch takes these values of an option that we have too, such as a range of nodes."""
_SHEBANG = b"#!"


class Translation:
    """A translation turns what `submit` was given into the options and the words of a request."""

    def __init__(
        self,
        given: Mapping[str, Any],
        words: Sequence[str],
        is_program: bool,
        open_context: Callable[[], Context],
    ) -> None:
        self.options = dict(given)
        self.words, self.is_program = words, is_program
        self.slurm_has_dependency = False
        self._open_context = open_context
        self._slurm_flags: list[str] = list(self.options.pop("slurm_flags"))

    def translate(self, *, may_read_stdin: bool, needs_native_id: bool) -> None:
        """Replace `options` and `words`, or raise `InputError` or `click.UsageError`."""
        wrap, chdir, dependency = map(self.options.pop, ("wrap", "chdir", "dependency"))
        self._check(dependency)
        self._translate_script(wrap, chdir, may_read_stdin=may_read_stdin)
        self._slurm_flags += translate_resources(self.options)
        if chdir is not None:
            self._translate_chdir(chdir)
        if (export := self.options["export"]) not in (None, "all", "none"):
            self._translate_export(export)
        elif export == "none" and self._is_for_slurm:
            say(
                "Note: `--export none` passes on HOME, PATH and a few more. For sbatch's meaning, "
                "a fresh login environment, write NONE."
            )
        for name in ("output", "error"):
            if (self.options[name] or "").lower() == "none":
                say(f"Note: --{name} names a file here. To have none, as in sbatch, use /dev/null.")
        if dependency is not None:
            self._translate_dependency(dependency, needs_native_id=needs_native_id)
        self.options["scheduler_option"] = (*self.options["scheduler_option"], *self._slurm_flags)

    def checked(self, requests: Iterable[tuple[str, Request]]) -> Iterator[tuple[str, Request]]:
        """Yield the requests, but raise `InputError` if a flag of Slurm's would go elsewhere."""
        for where, request in requests:
            self.check_cluster(request.cluster, where)
            yield where, request

    def check_cluster(self, name: str | None, where: str = "") -> None:
        """Raise `InputError` if this cluster is unknown, or cannot take a flag of Slurm's."""
        if name and name == self.options["cluster"] and name not in self._open_context().clusters:
            try:
                self._choose(name)
            except InputError as error:
                hint = " (sbatch's --cluster is -M here)" if self._is_for_slurm else ""
                raise InputError(f"{error}{hint}") from None
        if self._slurm_flags:
            require_slurm(self._choose(name), self._slurm_flags[0], self.options, where)

    def _choose(self, name: str | None) -> registry.Cluster:
        context = self._open_context()
        return registry.choose(context.config, context.clusters, name)

    @cached_property
    def _is_for_slurm(self) -> bool:
        try:
            return self._choose(self.options["cluster"]).is_slurm
        except InputError:  # Each row of a file may name its cluster, and `checked` looks at those.
            return any(each.is_slurm for each in self._open_context().clusters.values())

    def _check(self, dependency: str | None) -> None:
        first = "" if self.is_program or not self.words else self.words[0]
        if first == ":":
            raise InputError("write the components of a heterogeneous job as `#SBATCH hetjob`")
        if dependency and first.isdecimal():
            raise InputError(
                f"the id {first} stands where the script should; to wait for several jobs, put "
                'their ids in quotation marks, as in --dependency="afterok:$ids"'
            )
        for flag in self._slurm_flags:
            name, _, value = flag.partition("=")
            if name in ("--mem-per-cpu", "--mem-per-gpu") and self.options["memory"] is not None:
                raise InputError(f"give either --mem or {name}")
            if name == "--export-file" and value.isdecimal():
                raise InputError("give --export-file a file, since sbatch may be run later")

    def _translate_script(
        self, wrap: str | None, chdir: str | None, *, may_read_stdin: bool
    ) -> None:
        if wrap is not None:
            if self.words or not wrap.strip():
                raise click.UsageError("--wrap takes one command, and no script or arguments.")
            self.words, self.is_program = ("/bin/sh", "-c", wrap), True
            self._name_by_default("wrap", ())
        elif self.is_program:
            if self.words and _has_sbatch_lines(self.words[0]):
                say(f"Note: after `--`, {self.words[0]} is a program, and #SBATCH has no effect.")
        elif self.words:
            self.words = (_find_script(self.words[0], chdir), *self.words[1:])
        elif may_read_stdin and _spool_standard_input():
            self.words = ("/dev/stdin",)
            if self._is_for_slurm:
                script = scripts.Script.read("/dev/stdin")
                self._name_by_default("sbatch", sbatch.directive_lines(script))

    def _name_by_default(self, name: str, directives: Sequence[str]) -> None:
        """Give the job the name that sbatch would, unless something else names it."""
        if self.options["name"] is not None:
            return
        if self._is_for_slurm:
            flags = sbatch.as_flags(self.options["scheduler_option"])
            if "job-name" in sbatch.read(directives, flags, os.environ):
                return
        self.options["name"] = name

    def _translate_chdir(self, directory: str) -> None:
        """Set the work directory. Unlike `--workdir`, this leaves SLURM_SUBMIT_DIR as it is."""
        if self.options["workdir"] is not None or not directory:
            raise click.UsageError("Give one directory, with either --workdir or --chdir.")
        if self._is_for_slurm:
            self._slurm_flags.append(f"--chdir={directory}")
        else:
            self.options["workdir"] = directory

    def _translate_export(self, text: str) -> None:
        """Turn each value into an `--env`, which keeps it out of the database and command lines."""
        inherited = self._open_context().environment
        entries = [_unquoted(entry).partition("=") for entry in _EXPORTED.findall(text)]
        if not entries or (text.isalpha() and text.islower() and text not in inherited):
            raise InputError(f"--export: {text!r} is not all, none or a variable that is set")
        values: dict[str, str] = {}
        # As in sbatch, a later entry overrides an earlier one.
        for name, equals, value in entries:
            if equals:
                values[name] = value
            elif name.upper() == "ALL":
                values = {key: inherited.get(key, earlier) for key, earlier in values.items()}
            elif name in inherited:
                values[name] = inherited[name]
        names = ",".join(name for name, _, _ in entries)
        self.options["env"] = (*map("=".join, values.items()), *self.options["env"])
        self.options["export"] = "all" if sbatch.exports_all(names) else "none"
        if self._is_for_slurm and names.upper() != "ALL":
            self.options["export"] = None
            self._slurm_flags.append(f"--export={names}")

    def _translate_dependency(self, text: str, *, needs_native_id: bool) -> None:
        from tracker.intake import dependency_ids

        realm = sbatch.read((), self._slurm_flags, os.environ).get("clusters", "")
        found = dependency_ids.resolve(
            self._open_context(),
            self._choose(self.options["cluster"]),
            realm,
            text,
            prefer_slurm=needs_native_id,
        )
        self.options["after_ok"] += tuple(map(str, found.after_ok))
        self.options["after_any"] += tuple(map(str, found.after_any))
        if found.for_slurm:
            self.slurm_has_dependency = True
            self._slurm_flags.append(f"--dependency={found.for_slurm}")
        for note in found.notes:
            say(f"Note: {note}.")


def translate_resources(options: dict[str, Any]) -> list[str]:
    """Take the values that only sbatch understands out of the options, and return them as flags."""
    if options["time"] == "-1":
        options["time"] = "unlimited"
    flags = []
    for name, form in _BEYOND_OUR_FORMS.items():
        if re.fullmatch(form, options[name] or ""):
            flags.append(f"--{name}={options[name]}")
            options[name] = None
    return flags


def require_slurm(
    cluster: registry.Cluster, flag: str, own: Container[str], where: str = ""
) -> None:
    """Raise `InputError` unless the cluster takes this flag. `own` has the command's options."""
    if not cluster.is_slurm:
        flag = flag.partition("=")[0]
        in_this_form = " in this form" if flag[2:] in own else ""
        raise InputError(
            f"{where}{': ' if where else ''}only Slurm has {flag}{in_this_form}, and "
            f"the scheduler of the cluster {cluster.name} is {cluster.settings.scheduler}"
        )


def exit_status(ended: Iterable[Job]) -> int:
    """Return the status of `sbatch --wait`: the highest exit code, or 1 for any other failure."""
    failed = (job for job in ended if job.state is not State.FINISHED)
    codes = (job.exit_code if job.reason is Reason.EXIT_CODE else None for job in failed)
    return max((code or 1 for code in codes), default=0)


def _unquoted(entry: str) -> str:
    return entry[1:-1] if len(entry) > 1 and entry[0] == entry[-1] and entry[0] in "'\"" else entry


def _find_script(given: str, chdir: str | None) -> str:
    """Look for the script as sbatch does: in the work directory, on PATH, and then right here."""
    if given.startswith((".", "/", "~")) or (chdir is None and os.path.lexists(given)):
        return given
    for directory in (*filter(None, [chdir]), *os.get_exec_path()):
        path = Path(directory, given)
        # A program on PATH is passed over, so that the error says how to run it.
        if (start := _start_of(path)) and (directory == chdir or start.startswith(_SHEBANG)):
            if _start_of(Path(given)) and not path.samefile(given):
                say(f"Note: as under sbatch, the script is {path}, and not ./{given}.")
            return str(path)
    return given


def _has_sbatch_lines(program: str) -> bool:
    start = _start_of(Path(program))
    return start.startswith(_SHEBANG) and b"\n#SBATCH" in start


def _start_of(path: Path) -> bytes:
    """Return the first few thousand bytes of a regular file, or nothing if it is not one."""
    with suppress(OSError), open_regular(path) as file:
        return file.read(4096)
    return b""


def _spool_standard_input() -> bool:
    """Make standard input a file that can be opened again, and return whether it holds anything."""
    if sys.stdin is None or sys.stdin.isatty():
        return False
    content = sys.stdin.buffer.read(scripts.LARGEST + 1)
    with tempfile.TemporaryFile() as file:
        file.write(content)
        os.dup2(file.fileno(), sys.stdin.fileno())
    return bool(content)
