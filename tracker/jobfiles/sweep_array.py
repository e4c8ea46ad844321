"""This module lets rows of a sweep, which differ in what they run, be one native array.

The scheduler is told only what the rows share. The launcher or the wrapper reads the rest from a
file in the state folder, before it starts the job.

The scheduler itself must open a job's output, since it writes its own messages there, such as that
the time limit was reached. But it takes one pattern for a whole array. So where the rows' files
differ, that pattern names a symbolic link for each task, which leads to the row's own file. Where
the wrapper opens the output, it needs no link.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Literal, NamedTuple

from tracker.core.arrays import whole_of
from tracker.core.spec import Spec
from tracker.hosts.operations import Link, Operation, Write
from tracker.jobfiles import output_patterns, wrapper_env
from tracker.jobfiles.environments import Environment
from tracker.jobfiles.wrapper import AttemptFiles, SchedulerVariables
from tracker.jobfiles.wrapper_env import quote
from tracker.system.files import encode_text

_ROWS_PER_FILE = 100
"""Each task reads a whole file, so a large array has many."""

Stream = Literal["output", "error"]


class Task(NamedTuple):
    """A `Task` is one row in one submission."""

    row_index: int
    """This is the row's index in the whole sweep."""
    native_index: int
    """This is its index in the scheduler's array."""
    spec: Spec
    environment: Environment


class SweepArray:
    """A `SweepArray` divides some rows into what the scheduler is told, and what each reads."""

    def __init__(
        self, files: AttemptFiles, tasks: Sequence[Task], variables: SchedulerVariables
    ) -> None:
        self._variables = variables
        self._files, self._tasks, self._token = files, tasks, whole_of(files.token)
        self._first = tasks[0]
        self._names_differ = any(task.spec.name != self._first.spec.name for task in tasks)
        self._own_variables = self._variables_that_differ()
        self._has_one_stream = all(task.spec.error == task.spec.output for task in tasks)
        streams: tuple[Stream, ...] = ("output",) if self._has_one_stream else ("output", "error")
        self._linked = [it for it in streams if not variables.native_id and self._needs_links(it)]

    @property
    def spec(self) -> Spec:
        """Return the spec to submit, which has no row's arguments."""
        spec = self._first.spec
        output = self._pattern("output")
        return replace(
            spec,
            name=str(spec.sweep_name) if self._names_differ else spec.name,
            argv=spec.program,
            output=output,
            error=output if self._has_one_stream else self._pattern("error"),
        )

    @property
    def environment(self) -> Environment:
        """Return the environment to submit, without the variables in which the rows differ."""
        whole, own = self._first.environment, self._own_variables
        return whole._replace(
            variables={name: value for name, value in whole.variables.items() if name not in own},
            overridden=[name for name in whole.overridden if name not in own],
        )

    @property
    def rows(self) -> list[tuple[Spec, dict[str, str]]]:
        """Return each row's spec, and its values for the variables in which the rows differ."""
        return [(task.spec, self._variables_of(task)) for task in self._tasks]

    @property
    def loader(self) -> str:
        """Return the shell code with which a task takes up its own row."""
        start = quote(str(self._files.shared_directory / f"rows-{self._token}-"))
        file = f"$((tracker_task / {_ROWS_PER_FILE})).sh"
        return f'tracker_rows={start}{file}\nsource "$tracker_rows" || exit 125'

    def operations(self) -> Iterator[Operation[None]]:
        """Yield the links and the files that must exist before the array is submitted."""
        cases = defaultdict(list)
        for task in self._tasks:
            code = self._command_and_variables(task)
            if self._variables.native_id:
                code += self._own_files(task)
            for stream in self._linked:
                link, renaming = self._link(task, stream)
                code += renaming
                yield link
            cases[task.native_index // _ROWS_PER_FILE].append(f"{task.native_index})\n{code};;\n")
        for number, its_cases in cases.items():
            text = f"case $tracker_task in\n{''.join(its_cases)}*) false ;;\nesac\n"
            path = self._files.shared_directory / f"rows-{self._token}-{number}.sh"
            yield Write(path, encode_text(text))

    def _variables_that_differ(self) -> set[str]:
        usual = self._first.environment.variables
        names = {name for task in self._tasks for name in task.environment.overridden}
        return {
            name
            for name in names
            if any(task.environment.variables.get(name) != usual.get(name) for task in self._tasks)
        }

    def _needs_links(self, stream: Stream) -> bool:
        """Return whether no pattern would make the scheduler open each row's own file."""
        pattern = getattr(self._first.spec, stream)
        letters = output_patterns.letters(pattern or "")
        return (
            any(getattr(task.spec, stream) != pattern for task in self._tasks)
            or ("x" in letters and self._names_differ)
            or ("a" in letters and any(task.row_index != task.native_index for task in self._tasks))
        )

    def _pattern(self, stream: Stream) -> str | None:
        own: str | None = getattr(self._first.spec, stream)
        if stream not in self._linked:
            return own
        directory = str(self._files.shared_directory)
        return output_patterns.absolute(f"{stream}-{self._token}_%a.log", directory)

    def _variables_of(self, task: Task) -> dict[str, str]:
        variables = task.environment.variables
        return {name: variables[name] for name in sorted(self._own_variables) if name in variables}

    def _command_and_variables(self, task: Task) -> str:
        own = self._variables_of(task)
        if self._names_differ and self._variables.name:
            own[self._variables.name] = task.spec.name
        command = f"tracker_command=({' '.join(map(quote, task.spec.argv))})\n"
        return command + wrapper_env.exports(own, own, ())

    def _own_files(self, task: Task) -> str:
        """Return the code that names the files which the wrapper opens for a row that has any."""
        spec, user = task.spec, self._files.host.user.name
        late = {"A": self._variables.array_id(self._files.array_id), "a": "$TRACKER_ARRAY_INDEX"}
        patterns = {"output": spec.output, "error": spec.error or spec.output}
        words = {
            stream: wrapper_env.file_name(it, name=spec.name, user=user, task=None, on_node=late)
            for stream, it in patterns.items()
            if it
        }
        return "".join(f"tracker_{stream}={word}\n" for stream, word in words.items())

    def _link(self, task: Task, stream: Stream) -> tuple[Link, str]:
        """Return the link to one of a row's files, and the code that the task must run for it.

        A name with a field such as `%j` is known only on the node. The link then leads to another
        name nearby, and the task renames the open file. A requeued task finds the link corrected.
        """
        link = self._files.shared_directory / f"{stream}-{self._token}_{task.native_index}.log"
        pattern, name, user = getattr(task.spec, stream), task.spec.name, self._files.host.user.name
        start, is_whole = output_patterns.known_start(pattern, name, user, task.row_index)
        if is_whole:
            return Link(link, PurePath(start)), ""
        interim = output_patterns.directory_of(start) / link.name
        final = wrapper_env.file_name(pattern, name=name, user=user, task=(None, task.row_index))
        return Link(link, interim), (
            f"tracker_id=$SLURM_JOB_ID\ntracker_file={final}\n"
            f"if [[ -e {quote(str(interim))} ]]; then\n"
            '    command -p mkdir -p -- "${tracker_file%/*}/" &&\n'
            f'    command -p mv -fT -- {quote(str(interim))} "$tracker_file" &&\n'
            f'    command -p ln -sfT -- "$tracker_file" {quote(str(link))}\n'
            "fi || return\n"
        )
