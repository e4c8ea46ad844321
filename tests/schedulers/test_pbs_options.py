"""From `#PBS` lines and the tracker's options to what qsub is asked for."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.site import ROOT
from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.core.spec import Spec
from tracker.hosts.base import HostDownError
from tracker.hosts.local import LocalHost
from tracker.jobfiles.scripts import Script
from tracker.schedulers.commands import CommandSettings
from tracker.schedulers.pbs import options, records, resources, submission
from tracker.schedulers.pbs.adapter import PbsSettings

HOST = LocalHost(Path("/nowhere"))


def asked(header="", *flags, **request):
    request = Request(script="job.sh", scheduler_options=flags, **request)
    return options.interpret(
        request, Script("job.sh", f"{header}\ntrue\n"), {"MINE": "me", "HOME": "/h"}, HOST
    )


def sized(before, gpu_type=None, **size):
    given = options.Options.parse(["-l", before] if before else []).resources
    size = resources.Size(**dict.fromkeys(resources.Size._fields) | size)
    after = resources.with_size(given, size, resources.GpuNames("ngpus", gpu_type))
    return ",".join(map("=".join, after.items()))


def test_an_output_is_chosen_while_the_host_is_down(monkeypatch):
    def fail(*_):
        raise HostDownError("no route")

    monkeypatch.setattr(LocalHost, "do", fail)
    found = asked("#PBS -o out -e logs/")
    assert (found.output, found.error) == ("out", "logs/%j.ER")


def test_directives_are_read_where_qsub_reads_them():
    found = asked(
        "#!/bin/bash\n\n  #PBS -N first -h\n##PBS -q off\n#PBS -N 'second' # it's this one\n"
        "#PBS -l walltime=1:00:00,\\\n  place=pack\n#PBS -l walltime=2:00:00\ndate\n#PBS -q late"
    )
    assert (found.name, found.hold) == ("second", True)
    assert found.options == ("-l", "walltime=1:00:00", "-l", "place=pack")


@pytest.mark.parametrize("flags", [["-q debug@b"], ["-qdebug@b"], ["-q", "debug@b"]])
def test_a_scheduler_option_beats_a_directive_however_it_is_written(flags):
    found = asked("#PBS -q workq@a -l mem=1gb,ncpus=2", *flags, "-l mem=2gb")
    assert found.options == ("-q", "debug@b", "-l", "mem=2gb", "-l", "ncpus=2")
    assert found.realm == "b"


def test_what_the_tracker_does_itself_does_not_reach_qsub():
    found = asked("#PBS -V -z -k oe -J 1-9:2 -m aj -W max_run_subjobs=2,depend=afterok:1,after:2")
    assert found.array == "1-9:2%2"
    assert found.options == ("-m", "a", "-W", "depend=afterok:1,after:2")


def test_variables_are_kept_off_the_command_line():
    found = asked("""#PBS -v "A=1=2,B='x,y',MINE,UNSET,C=" """)
    assert found.env == {"A": "1=2", "B": "x,y", "MINE": "me", "C": ""}
    assert found.options == ()


@pytest.mark.parametrize(
    ("directive", "output", "error"),
    [
        ("-o login1:/a/100%.out -e b:c/err", "/a/100%%.out", "/h/c/err"),
        ("-o login1: -k e -e err", "/h/%x.o%J", "/h/%x.e%J"),
        ("-k oed -o out", "out", None),
        ("-o out -e err -j oe", "out", None),
        ("-o out -e err -j eo", "err", None),
        ("-o logs/ -e .", "logs/%j.OU", "./%j.ER"),
        ("-J 1-2 -o out.^array_index^ -e logs/", "out.%a", "logs/%j.ER"),
    ],
)
def test_output_files(directive, output, error):
    found = asked(f"#PBS {directive}")
    assert (found.output, found.error) == (output, error)


@pytest.mark.parametrize(
    ("directive", "words"),
    [
        ("-hI", "interactive"),
        ("-W umask=022,block=TRUE", "--wait"),
        ("-W Hold_Types=n", "--hold"),
        ("-u bob", "as you"),
        ("-S /bin/tcsh", "#!/bin/tcsh"),
        ("-t 1-3", "-t not recognized"),
        ("-N", "requires argument"),
        ("-N two words", "'words' is not an option"),
        ("-N 'open", "no closing quotation"),
        ("-j both", "oe, eo or n"),
        ("-R oe", "keeps a job's output"),
        ("-C XX", "as a scheduler option"),
        ("-k x", "-k takes n"),
        ("-k oe -W sandbox=PRIVATE", "add d to -k"),
        ("-W umask=99", "octal"),
        ("-W pwd", "password"),
        ("-W run_count=3", "counts a job's runs"),
        ("-W Output_Path=x", "use -o"),
        ("-J 1-2 -W depend=beforeok:7", "an array cannot"),
        ("-S /bin/bash@a,/bin/tcsh@b", "#!/bin/tcsh"),
        ("-S /usr/bin/python3", "must name a shell"),
        ("-v 1x=2", "not the name of a variable"),
    ],
)
def test_refusals(directive, words):
    with pytest.raises(InputError, match=words):
        asked(f"#PBS {directive}")


@pytest.mark.parametrize("name", ["PBS_DEFAULT", "PBS_SERVER"])
def test_the_submitters_default_server_gets_the_job(name):
    found = options.interpret(
        Request(command="true", scheduler_options="-q a"), None, {name: "b"}, HOST
    )
    spec = Spec(name="job", argv=(), workdir="/", environment="", realm=found.realm)
    assert submission.destination(spec) == "@b"
    assert submission.destination(replace(spec, scheduler_options=found.options)) == "a@b"


def test_block_that_is_turned_off_is_no_reason_to_refuse():
    assert asked("#PBS -W block=false").options == ("-W", "block=false")


@pytest.mark.parametrize(
    ("before", "size", "after"),
    [
        ("nodes=2:fast", {}, "nodes=2:fast"),
        ("", {"cpus": 4, "memory_mb": 512}, "select=1:ompthreads=4:ncpus=4:mem=512mb"),
        ("", {"ntasks": 64}, "select=64:mpiprocs=1"),
        (
            "",
            {"nodes": 2, "ntasks": 8, "cpus": 3, "gpus": "4"},
            "place=scatter,select=2:mpiprocs=4:ompthreads=3:ncpus=12:ngpus=2",
        ),
        ("select=4:ncpus=8:x=a:b,place=pack", {"nodes": 2}, "place=pack,select=2:ncpus=8:x=a:b"),
        ("select=2:ncpus=64", {"ntasks": 8}, "select=2:ncpus=64:mpiprocs=4"),
        ("select=mem=1gb+2:ncpus=2", {"memory_mb": 9}, "select=1:mem=9mb+2:ncpus=2:mem=9mb"),
        ("ncpus=4,mem=1gb,file=2gb", {"memory_mb": 9}, "ncpus=4,mem=9mb,file=2gb"),
        ("walltime=1", {"cpus": 2, "gpus": "1"}, "walltime=1,ncpus=2,ngpus=1"),
        ("ncpus=4", {"ntasks": 3, "cpus": 2}, "ncpus=6,mpiprocs=3,ompthreads=2"),
        ("ncpus=4", {"nodes": 2}, "place=scatter,select=2:ncpus=4"),
        ("mem=1gb", {"ntasks": 9}, "select=9:mem=1gb:mpiprocs=1"),
        ("place=excl", {"memory_mb": 9}, "place=excl,select=1:mem=9mb"),
        ("nodes=2:fast,mem=1gb", {"memory_mb": 9}, "nodes=2:fast,mem=18mb"),
        ("nodes=2:ppn=4", {"nodes": 3, "cpus": 2}, "nodes=3:ppn=4:cpp=2"),
        ("nodes=2:ppn=4", {"gpus": "2"}, "place=scatter,select=2:ncpus=4:mpiprocs=4:ngpus=1"),
        ("nodes=2:ppn=4", {"memory_mb": 9}, "nodes=2:ppn=4,mem=18mb"),
        ("select=1:ngpus=1", {"gpus": "0"}, "select=1:ncpus=1"),
        ("", {"gpus": "a100:2", "gpu_type": "model"}, "select=1:ngpus=2:model=a100"),
    ],
)
def test_sizes(before, size, after):
    assert sized(before, **size) == after


@pytest.mark.parametrize(
    ("before", "size", "words"),
    [
        ("", {"nodes": 2, "ntasks": 3}, "3 tasks cannot be spread evenly over 2"),
        ("", {"gpus": "a100:1"}, "gpu_type_resource"),
        ("select=1+2", {"nodes": 3}, "several kinds of chunk"),
        ("nodes=2:fast", {"cpus": 2}, "write it as -l select="),
        ("select=1:mpiprocs=many", {"cpus": 2}, "not a number"),
    ],
)
def test_sizes_that_cannot_be_written(before, size, words):
    with pytest.raises(InputError, match=words):
        sized(before, **size)


def test_a_time_limit_replaces_the_scripts_in_any_form():
    assert resources.with_time({"min_walltime": "1"}, 360061) == {"walltime": "100:01:01"}
    assert resources.with_time({"walltime": "1"}, 0) == {}


def test_every_state_status_and_setting_is_in_the_manual():
    own = PbsSettings.model_fields.keys() - CommandSettings.model_fields.keys()
    words = [f"`{word}`" for word in (*records.STATES, *records.FAILURES)]
    words += [f"| `{name}` |" for name in (*own, "commands")]
    page = (ROOT / "docs/pbs.md").read_text()
    assert [word for word in words if word not in page] == []
