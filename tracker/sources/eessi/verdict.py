"""This module decides from a job's files whether its build succeeded, and what the comment says."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from tracker.core.job import Verdict
from tracker.core.states import Reason, State
from tracker.hosts.operations import Collect, Content
from tracker.jobfiles.search import LineSearch
from tracker.jobfiles.verification import CheckResult, CheckRun, VerificationInput
from tracker.reporters.markdown import clip, code, markup
from tracker.sources.eessi import job_files
from tracker.sources.eessi.job_files import Outcome
from tracker.sources.eessi.templates import Templates

FINISHED, TESTED = "finished", "test result"
"""These are the statuses of the comment's rows that report a job's end."""

_TARBALLS = "eessi-*software-*.tar.gz"
_MODULES = r"^No missing modules!$"
_TARBALL = r"^/eessi_bot_job/eessi-.*-software-.*\.tar\.gz created!$"
_LINES = {
    _MODULES: ("missing_modules", "modules are missing"),
    _TARBALL: ("no_tarball_message", "no tarball message"),
}
_MAX_DESCRIPTION_LENGTH = 30_000
_CUT_SHORT: dict[Reason | None, str] = {
    Reason.TIMEOUT: "Slurm stopped the job at its time limit",
    Reason.OUT_OF_MEMORY: "The job ran out of memory",
    Reason.NODE_FAILURE: "The job's node failed",
    Reason.PREEMPTED: "The job was preempted",
    Reason.SIGNAL: "A signal ended the job",
    Reason.SCHEDULER: "Slurm could not launch the job",
    Reason.REJECTED: "The job never started",
}
"""A job that ended for one of these reasons has failed, whatever its files say.

An exit code is not among them, because it says little about the build.
"""
REVIEWED = (State.FINISHED, Reason.EXIT_CODE, Reason.LOST, *filter(None, _CUT_SHORT))
"""These verdicts need verification against the job's files."""


class _Build(NamedTuple):
    """This describes what a job's files show about its build."""

    succeeded: bool
    summary: str
    """The summary is plain text, for the job's `detail`."""
    is_firm: bool
    """True if no file that appears later is expected to change the result."""
    text: str = ""
    """The text is for the comment."""
    causes: Sequence[str] = ()
    """These are the causes of a failure, for the comment to list."""
    left_a_trace: bool = True


class Inspection:
    """An inspection verifies one job, by its result and test files or else by its output."""

    def __init__(self, job_input: VerificationInput, templates: Templates) -> None:
        self._input, self._templates = job_input, templates
        self._workdir, native_id = PurePath(job_input.spec.workdir), str(job_input.job.native_id)
        self._result = job_files.path_of(job_input.spec.workdir, native_id, "result")
        self._test = job_files.path_of(job_input.spec.workdir, native_id, "test")
        self._log = self._workdir / f"slurm-{native_id}.out"
        self._search = LineSearch(job_input.host, {self._log: 0}, _LINES)

    def look(self) -> CheckRun:
        """Check the job's files once, and return a verdict whose remarks are the comment's rows."""
        result = job_files.outcome(self._input.host, self._result)
        build = self._read_result(result) if result else (yield from self._read_output())
        remarks, is_firm = {FINISHED: self._finished_row(build)}, build.is_firm

        test = job_files.outcome(self._input.host, self._test)
        if test or self._is_expected("job_test_unknown_fmt"):
            remarks[TESTED] = self._describe(test, self._test, "job_test_unknown_fmt")
        if result or TESTED in remarks:  # A job that writes a result may write a test too.
            is_firm = is_firm and bool(test and (test.description or test.status != "UNKNOWN"))
        if test and test.status == "FAILURE":
            build = build._replace(succeeded=False, summary=f"{build.summary}; its tests failed")
        return CheckResult(replace(_combine(self._input.verdict, build), remarks=remarks), is_firm)

    def _finished_row(self, build: _Build) -> str:
        slurm_verdict = self._input.verdict
        what = _CUT_SHORT.get(slurm_verdict.reason)
        causes = [*([f"{what}: {code(slurm_verdict.detail)}"] if what else []), *build.causes]
        return (failure(self._templates, causes) if causes else "") + build.text

    def _read_result(self, result: Outcome) -> _Build:
        word = "neither SUCCESS nor FAILURE" if result.status == "UNKNOWN" else result.status
        return _Build(
            succeeded=result.status == "SUCCESS",
            summary=f"{self._result.name} says {word}",
            text=self._describe(result, self._result, "job_result_unknown_fmt"),
            is_firm=bool(result.description) and result.status != "UNKNOWN",
        )

    def _read_output(self) -> Generator[None, None, _Build]:
        yield from self._search.read_on()
        fill, tarballs = self._templates.fill, self._tarballs()
        expects_a_result = self._is_expected("job_result_unknown_fmt")
        writes_no_result = self._is_expected("success") and not expects_a_result
        if not (causes := self._failure_causes(len(tarballs))):
            ((name, size),) = tarballs.items()
            text = fill("success", tarball_name=name, tarball_size=round(size / 2**30, 3))
            summary = f"built {ascii(name)[1:-1]}, {size:,} bytes"
            return _Build(succeeded=True, summary=summary, is_firm=writes_no_result, text=text)

        has_output = not self._search.unreadable
        items = [fill("slurm_out", slurm_out=self._log.name)] if has_output else []
        items += causes.values()
        if expects_a_result:
            items.append(fill("job_result_unknown_fmt", filename=self._result.name))
        return _Build(
            succeeded=False,
            summary="; ".join(causes),
            is_firm=False,
            causes=items,
            left_a_trace=has_output or bool(tarballs),
        )

    def _tarballs(self) -> dict[str, int]:
        """Return the size of each tarball in the work directory, by its name."""
        found = self._input.host.do(Collect(self._workdir, _TARBALLS, limit=0))
        for error in found.values():
            if isinstance(error, OSError) and not job_files.is_lasting(error):
                raise error
        return {name: file.size for name, file in found.items() if isinstance(file, Content)}

    def _failure_causes(self, tarballs: int) -> dict[str, str]:
        """Return the causes of a failure, as a map from plain text to the comment's wording."""
        fill, search = self._templates.fill, self._search
        if search.unreadable:
            causes = {"no output file": fill("no_slurm_out", slurm_out=self._log.name)}
        else:
            lacking = [_LINES[regex] for regex in (*search.missing, *search.too_slow)]
            causes = {words: fill(template) for template, words in lacking}
        if tarballs == 0:
            causes["no tarball"] = fill("no_matching_tarball", tarball_pattern=_TARBALLS)
        elif tarballs > 1:
            text = fill("multiple_tarballs", num_tarballs=tarballs, tarball_pattern=_TARBALLS)
            causes[f"{tarballs} tarballs"] = text
        return causes

    def _describe(self, outcome: Outcome | None, path: PurePath, if_unknown: str) -> str:
        """Return the text of a row for a result or test file.

        The text always contains the status, because the bot's `status` command looks for that word.
        """
        status, description = outcome or job_files.UNREADABLE
        text = markup(clip(description, _MAX_DESCRIPTION_LENGTH))
        if status in text:
            return text
        if status == "UNKNOWN":  # A file that was cut short may still speak of success.
            return self._templates.fill(if_unknown, filename=path.name)
        return f"{status} {text}".rstrip()

    def _is_expected(self, template: str) -> bool:
        """Return True if the site's app.cfg has this template.

        The templates that a site defines show which files its bot's jobs write.
        """
        return template in self._templates.sites_own


def failure(templates: Templates, causes: Sequence[str]) -> str:
    """Return the text of a `finished` row that lists the causes of a failure."""
    return (
        f"{templates.fill('failure')} <ul>{''.join(f'<li>{cause}</li>' for cause in causes)}</ul>"
    )


def _combine(slurm_verdict: Verdict, build: _Build) -> Verdict:
    """Return the final verdict, from Slurm's verdict and what the build's files show."""
    both = replace(slurm_verdict, detail=f"{slurm_verdict.detail}; {build.summary}")
    if slurm_verdict.reason in _CUT_SHORT or (
        slurm_verdict.reason is Reason.LOST and not build.left_a_trace
    ):
        return both
    if build.succeeded:
        return replace(slurm_verdict, state=State.FINISHED, reason=None, detail=build.summary)
    if slurm_verdict.reason is Reason.EXIT_CODE:
        return both
    failed = replace(slurm_verdict, state=State.FAILED, reason=Reason.CHECK_FAILED, exit_code=None)
    return replace(failed, detail=build.summary)
