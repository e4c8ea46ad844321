"""The review that `--require-line` and `--require-file` ask for."""

from dataclasses import replace
from pathlib import Path

from tracker.context import Context
from tracker.core.states import Reason, State
from tracker.engine import output_paths
from tracker.jobfiles.search import LineSearch
from tracker.jobfiles.verification import Case, Look, Opinion, Review, patiently
from tracker.store import jobs


def review(context: Context, case: Case) -> Review:
    return patiently(case, _Checks(context, case).look)


class _Checks:
    def __init__(self, context: Context, case: Case) -> None:
        self._context, self._case = context, case
        self._search: LineSearch | None = None
        with context.database.read() as connection:
            self._job = jobs.get(connection, case.job.id)
        self._files = context.files(self._job)

    def look(self) -> Look:
        case, exits = self._case, self._files.exits()
        last_run = max([self._job.attempt.runs - 1, 0, *(file.run for file in exits)])
        sizes = self._sizes_before(last_run)
        # The wrapper's files, which say where to begin, can be as late as the job's.
        starts = dict(zip(self._outputs(), sizes or (0, 0), strict=False))
        if self._search is None or self._search.starts != starts:
            self._search = LineSearch(case.searcher, starts, case.spec.require_line)
        yield from (search := self._search).read_on()

        expand = output_paths.expander(case.job, self._job.attempt, exits)
        globs = list(map(expand, case.spec.require_file))
        absent = case.searcher.missing_files(case.spec.workdir, globs)
        misses = [
            *(f"cannot read {path}: {problem}" for path, problem in search.unreadable.items()),
            *(f"no line of output matches '{regex}'" for regex in search.missing),
            *(f"the search for '{regex}' took too long" for regex in search.too_slow),
            *(f"no file matches '{glob}'" for glob in absent),
        ]
        if search.missing or search.too_slow or absent:
            failed = replace(case.verdict, state=State.FAILED, reason=Reason.CHECK_FAILED)
            detail = "; ".join(misses).encode(errors="replace").decode()  # A path is any bytes.
            return Opinion(replace(failed, detail=detail, exit_code=None), is_firm=False)
        has_run_before = last_run > 0 or case.job.attempt > 1
        may_be_stale = bool(case.spec.require_line) and has_run_before and not sizes
        return Opinion(case.verdict, is_firm=not may_be_stale)

    def _outputs(self) -> list[Path]:
        return list(filter(None, output_paths.locate(self._context, self._case.job) or ()))

    def _sizes_before(self, run: int) -> list[int]:
        """Of the output and the error file, as the wrapper found them. Empty, if it did not say."""
        try:
            text = (self._files.folder / f"exit-{self._files.token}-{run}.sizes").read_bytes()
            output, error = map(int, text.split())
        except (FileNotFoundError, ValueError):
            return []
        return [output, error]
