"""No code above the host may assume that the cluster's files can be seen from the tracker."""

import ast
from dataclasses import replace
from datetime import timedelta
from pathlib import Path, PurePath

import pytest

from tests.support.site import ROOT
from tracker.hosts.local import LocalHost
from tracker.hosts.operations import Link, Outcomes
from tracker.logs import output_paths
from tracker.operations.prune import prune
from tracker.store import jobs

ABOVE_THE_HOST = ("schedulers", "jobfiles", "engine", "intake", "sources/eessi", "cli/tail.py")
ON_THIS_MACHINE = {
    "schedulers/local": "This scheduler is the tracker's own machine.",
    "schedulers/base.py": "It builds the host.",
    "schedulers/registry.py": "It looks for signs that this machine is a login node.",
    "jobfiles/environments.py": "It stores the submitter's environment.",
    "jobfiles/scripts.py": "It reads and stores the submitter's script.",
    "jobfiles/transfers": "It holds this machine's end of uploads and downloads.",
    "intake/uploads.py": "It reads the submitter's uploads.",
    "jobfiles/traces.py": "It reads what the first release left, which knew no other machine.",
    "intake/catching_up": "Its evidence is in the local state folder.",
    "intake/create.py": "It asks who the submitter is.",
    "intake/job_list.py": "It reads the submitter's list of jobs.",
    "intake/provenance.py": "It asks which machine the submitter is on.",
    "intake/script_cache.py": "It holds the submitter's scripts.",
    "sources/eessi/app_cfg.py": "It reads settings.",
    "sources/eessi/links.py": "It keeps the job manager's state, as the job manager does.",
    "sources/eessi/source.py": "It passes on the paths of those two.",
}
DIRECT_ACCESS = {
    *("glob", "grp", "pwd", "resource", "shutil", "stat", "subprocess", "tempfile", "open"),
    *("pathlib.Path", "tracker.system.processes", "tracker.system.shell.Shell"),
    *(f"tracker.system.files.{name}" for name in ("write_private", "make_private_directory")),
    *(f"tracker.system.files.{name}" for name in ("open_regular", "read_regular")),
    *("tracker.system.files.open_without_waiting", "tracker.system.file_processes"),
    "tracker.system.shell.find",
}
HARMLESS = {"os.devnull", "os.fsdecode", "os.urandom"}


def names_used(path):
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names):
                yield from (module, *(f"{module}.{alias.name}" for alias in names))
            case ast.Attribute(ast.Name("os"), name):
                yield f"os.{name}"
            case ast.Call(ast.Name("open")):
                yield "open"


def test_only_the_host_touches_files_and_processes():
    """With no `Path` in these modules, mypy also refuses every method that would do so."""
    package, found = ROOT / "tracker", []
    for path in package.rglob("*.py"):
        module = str(path.relative_to(package))
        if module.startswith(ABOVE_THE_HOST) and not module.startswith(tuple(ON_THIS_MACHINE)):
            used = set(names_used(path)) - HARMLESS
            found += [(module, n) for n in used if n in DIRECT_ACCESS or n.startswith("os.")]
    assert found == []
    assert all((package / name).exists() for name in (*ABOVE_THE_HOST, *ON_THIS_MACHINE))


class OtherMachine(LocalHost):
    """This host keeps its files under a directory of their own, so that no path is shared."""

    def __init__(self, root, here):
        super().__init__(PurePath("/home/ada/state"))
        self.root, self._here = root, here

    @property
    def local(self):
        return self._here

    def real(self, path):
        return self.root / PurePath(path).relative_to("/")

    def perform(self, operations):
        moved = {op: replace(op, path=self.real(op.path)) for op in operations}
        links = (op for op in moved if isinstance(op, Link))
        moved |= {op: Link(self.real(op.path), self.real(op.target)) for op in links}
        outcomes = super().perform(moved.values())._outcomes
        return Outcomes({op: outcomes[there] for op, there in moved.items()})

    def run(self, argv, **options):
        ours = str(self.state_dir)
        return super().run(
            [str(self.real(w)) if w.startswith(ours) else w for w in argv], **options
        )

    def search_lines(self, path, *arguments):
        return self._here.search_lines(self.real(path), *arguments)

    def search_files(self, directory, globs, since=None):
        return self._here.search_files(self.real(directory), globs, since)


@pytest.mark.both_engines
@pytest.mark.cluster(accounting=False)
def test_a_job_runs_its_course_on_a_host_that_shares_no_files(rig, tmp_path):
    cluster = rig.session.cluster
    cluster.host = host = OtherMachine(tmp_path / "elsewhere", cluster.host)
    host.real("/work/ada").mkdir(parents=True)
    script = rig.site.write("job.sh", "#!/bin/sh\necho done\n")
    job = rig.api.submit(script, workdir="/work/ada", require_line="done", require_file="*.h5").id
    rig.poll()
    (copy,) = host.real(host.state_dir).glob("scripts/*/job.sh")
    assert copy.read_text() == script.read_text()

    rig.slurm.start()
    rig.poll()
    files, now = rig.context.files(rig.read(jobs.get, job)), rig.now.timestamp()
    ending = f"started={now}\nwritten={now}\nhost=n1\nstatus=0\nkilled=\nsignal=\n"
    host.real(files.directory / f"exit-{files.token}-0").write_text(ending)
    host.real(output_paths.locate(rig.context, rig.api.get(job)).output).write_text("done\n")
    host.real("/work/ada/result.h5").touch()
    rig.slurm.purge()
    rig.poll()
    rig.verify()
    assert rig.end(job) == ("finished", None, 0)
    assert not Path(host.state_dir).exists()
    assert not (rig.site.state / "jobs").exists()

    rig.advance(60)
    assert prune(rig.context, timedelta(0), dry_run=False) == 1
    assert not host.real(files.directory).exists()
