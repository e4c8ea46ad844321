"""These tests give each description to condor_submit and to the tracker, and compare the jobs."""

import json
import os
import re
from contextlib import chdir, contextmanager
from typing import NamedTuple

import pytest

from tests.conftest import FOREIGN
from tests.htcondor.descriptions import DESCRIPTIONS, FILES
from tests.support.site import ROOT, Site, eventually

pytestmark = pytest.mark.xdist_group("htcondor")

ALLOWED = {
    *("ClusterId", "ProcId", "TotalSubmitProcs"),
    *("TRACKER_JOB_ID", "TRACKER_ARRAY_INDEX"),
    *("TrackerToken", "TrackerRow", "SubmitEventNotes", "DAGManNodesLog", "JobSubmitFile"),
    *("LastHoldReason", "LastHoldReasonCode", "ReleaseReason", "NumHolds", "NumHoldsByReason"),
    *("PeriodicRelease", "PeriodicRemove"),
    *("JobBatchName", "Out", "Err"),
}
"""Only these attributes and variables may differ. docs/htcondor.md has the same list."""
ONLY_IF_UNSET = {"JobBatchName": None, "Out": "/dev/null", "Err": "/dev/null"}

MEASURED = re.compile(
    r".*(Date|Time|Duration|Cpu|Usage|_RAW|Stats|Size|SizeMB|Bday|Recvd|Sent|ClaimId|Renewal)"
    r"|(Recent)?(Block|Stats).*|Transfer(In|Out)(Queued|Started|Finished)|(Last)?RemoteHost"
    r"|EnteredCurrentStatus|GlobalJobId|ToE|AutoCluster.*|(Disk|Memory)Provisioned|IOWait"
    r"|Transfer(ring.*|Queued)|MachineAttr.*|LastRejMatchReason|JobCpusUtil.*|NumJobMatches"
    r"|JobFinishedHookDone|ScratchDirFileCount"
)
"""These attributes also differ between two runs under condor_submit."""
OF_THE_SLOT = re.compile(r"variable _CONDOR_(ANCESTOR_\d+|SLOT\w*|JOB_PIDS)=.*\n")


class Outcome(NamedTuple):
    files: dict
    ads: list
    jobs: list


@contextmanager
def submitting_in(directory):
    """Prepare the directory, and act as a submitter there whose umask is not the daemon's."""
    for name, text in FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
        (directory / name).chmod(0o755)
    (directory / "jobs").mkdir()
    (directory / "jobs/job.sub").write_text(DESCRIPTIONS[directory.name] + "\n")
    before = os.umask(0o027)
    try:
        with chdir(directory):
            yield
    finally:
        os.umask(before)


def normal(text, directory):
    """Return the text without the paths that are particular to one run."""
    return re.sub(r"/dir_\d+", "/dir_N", text.replace(f"/{directory.parent.name}/", "/SIDE/"))


def files_in(directory):
    def content(path):
        if path.suffix == ".log":  # The log has more events: the release, for one.
            return re.findall(r"^00[015]", path.read_text(), re.MULTILINE)
        text = OF_THE_SLOT.sub("", normal(path.read_text(), directory))
        return re.sub(rf"variable ({'|'.join(ALLOWED)})=.*\n", "", text).splitlines()

    return {
        str(path.relative_to(directory)): (oct(path.stat().st_mode), content(path))
        for path in directory.rglob("*")
        if path.is_file()
    }


@pytest.fixture(scope="module")
def outcomes(condor_sandbox, tmp_path_factory):
    """Run every description both ways at once, and return the two outcomes by its name."""
    top, run = tmp_path_factory.mktemp("differential"), condor_sandbox.run
    with pytest.MonkeyPatch.context() as patch, Site(top) as site:
        for name in [name for name in os.environ if name.startswith(FOREIGN) or name == "_"]:
            patch.delenv(name)
        for name, value in (condor_sandbox.environment | {"COLOUR": "red"}).items():
            patch.setenv(name, value)
        site.configure(hpc={"scheduler": "htcondor", "poll_interval": "1s"})
        plain, tracked = {}, {}
        for name in DESCRIPTIONS:
            with submitting_in(top / "plain" / name):
                said = run("condor_submit", "-terse", "jobs/job.sub")
            plain[name] = [
                f"{cluster}.{proc}"
                for cluster, first, last in re.findall(r"(\d+)\.(\d+) - \d+\.(\d+)", said)
                for proc in range(int(first), int(last) + 1)
            ]
            with submitting_in(top / "tracked" / name):
                tracked[name] = site.api.submit_many([{"script": "jobs/job.sub"}])
        site.start("run")
        for name in ("removed", "kill-signal"):
            site.until_exists(f"plain/{name}/ready")
            site.until_exists(f"tracked/{name}/ready")
            run("condor_rm", *plain[name], site.api.get(tracked[name][0]).native_id)
        eventually(lambda: all(job.state.ended for job in site.api.list()), timeout=240)
        eventually(lambda: not run("condor_q", "-allusers", "-af", "ClusterId"))
        history = json.loads(run("condor_history", "-json"))
        ads = {f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in history}

        def outcome(directory, native_ids, jobs=()):
            found = json.loads(normal(json.dumps([ads[id_] for id_ in native_ids]), directory))
            return Outcome(files_in(directory), found, jobs)

        found = {}
        for name in DESCRIPTIONS:
            jobs = [site.api.get(job) for job in tracked[name]]
            found[name] = (
                outcome(top / "plain" / name, plain[name]),
                outcome(top / "tracked" / name, [job.native_id for job in jobs], jobs),
            )
    return found


def compared(ad, reference):
    """Return the attributes of an ad that must be the same as in condor_submit's.

    Where a value depends on the `ProcId`, what it comes to is compared, and not how it is written.
    """
    unset = {name for name, value in ONLY_IF_UNSET.items() if reference.get(name) == value}
    unset |= {f"{prefix}{name}" for name in unset for prefix in ("Stream", "Transfer")}
    left_out = (ALLOWED - ONLY_IF_UNSET.keys()) | unset
    found = {}
    for name in ad.keys() - left_out:
        value = ad.get(f"MATCH_EXP_{name}", ad[name])
        if name == "Environment":
            value = {word for word in value.split() if word.partition("=")[0] not in ALLOWED}
        elif str(value).startswith("/Expr("):
            value = re.sub(r"\bProcId\b", str(ad["ProcId"]), value)
        if not (value is None or MEASURED.fullmatch(name) or name.startswith("MATCH_EXP_")):
            found[name] = value
    return found


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_the_job_sees_and_leaves_the_same(outcomes, name):
    plain, tracked = outcomes[name]
    assert tracked.files == plain.files


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_the_jobs_ad_is_the_same(outcomes, name):
    plain, tracked = outcomes[name]
    for theirs, ours in zip(plain.ads, tracked.ads, strict=True):
        assert compared(ours, theirs) == compared(theirs, theirs)


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_the_tracker_reports_the_end_that_the_job_has_without_it(outcomes, name):
    def end(ad):
        if ad["JobStatus"] == 3:
            return "cancelled", None
        code = 128 + ad["ExitSignal"] if ad["ExitBySignal"] else ad["ExitCode"]
        return "finished" if code == ad.get("JobSuccessExitCode", 0) else "failed", code

    plain, tracked = outcomes[name]
    assert [(job.state, job.exit_code) for job in tracked.jobs] == list(map(end, plain.ads))


@pytest.mark.parametrize(
    ("name", "file", "line"),
    [
        ("late-macros", "out.2", "argument <3>"),
        ("stdin", "out.0", "stdin <some data>"),
        ("getenv-some", "out.0", "variable COLOUR=red"),
        ("transfer-remaps", "run0/kept.txt", "some data"),
        ("removed", "out.0", "signal TERM"),
        ("kill-signal", "out.0", "signal USR1"),
    ],
)
def test_the_jobs_did_what_is_compared(outcomes, name, file, line):
    assert line in outcomes[name][1].files[file][1]


def test_the_manual_lists_exactly_the_allowed_differences():
    section = (ROOT / "docs/htcondor.md").read_text().split("### Differences")[1].split("\n#")[0]
    first_column = " ".join(re.findall(r"^\|([^|]*)\|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_column)) == ALLOWED
