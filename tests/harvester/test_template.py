"""A template is filled in as by Harvester's own submitter for the scheduler."""

import re

import pytest

from tests.support.harvester import new_worker
from tests.support.manual import page
from tests.support.site import Site
from tracker import TrackerError
from tracker.harvester.template import Template

SIZED = {"nCore": 5, "minRamCount": 1001, "maxDiskCount": 2, "maxWalltime": 90}


@pytest.fixture
def fill(tmp_path):
    def fill(scheduler, text, **settings):
        site = Site(tmp_path)
        template = Template({"templateFile": site.write("template", text), **settings}, scheduler)
        worker = new_worker(site, 7, **SIZED)
        template.set_cores(worker)
        return template.fill(worker)

    return fill


@pytest.mark.parametrize(
    ("scheduler", "text", "settings", "expected"),
    [
        ("slurm", "{nNode} {nCoreTotal}", {"nCore": 0, "nCorePerNode": 2}, "3 5"),
        ("slurm", "{nNode} {nCorePerNode}", {"nCore": 8, "nCorePerNode": 0}, "1 8"),
        ("slurm", "{nNode}", {"nNode": 9}, "9"),
        (
            "slurm",
            "{nCoreTotal} {requestRam} {requestRamPerCore}",
            {"nCoreFactor": 2},
            "10 2002 201",
        ),
        ("slurm", "{nCoreFactor}", {"nCoreFactor": {"managed": {"MCORE": 3}}}, "3"),
        ("slurm", "{requestDisk} {requestWalltimeMinute} {requestCputime}", {}, "2048 2 450"),
        ("slurm", "${HOME} {other} {{x}} ${walltime}", {}, "${HOME} {other} {x} ${walltime}"),
        ("cobalt", "{nNode} {workerID} ${HOME}", {"nCore": 5, "nCorePerNode": 2}, "2 7 ${HOME}"),
        ("pbs", "{nNode} {walltime}", {"nCore": 4, "maxWalltime": 90000}, "4 25:00:00"),
        ("pbs", "{nNode} {yodaWallClockLimit}", {"nCore": 4, "dynamicSizing": True}, "5 1.5"),
    ],
)
def test_placeholders(fill, scheduler, text, settings, expected):
    assert fill(scheduler, text, **settings) == expected


def test_the_address_of_the_output_is_relative_to_the_log_directory(fill, tmp_path):
    url = fill("slurm", "{gtag}", logDir=str(tmp_path), logBaseURL="http://logs/")
    assert url == "http://logs/workers/7/7.out"


def test_every_placeholder_in_the_manual_is_filled_in(fill):
    table = page("docs/harvester.md").partition("| Placeholder |")[2].partition("\n\n")[0]
    names = re.findall(r"`(\w+)`", " ".join(row.split("|")[1] for row in table.splitlines()[2:]))
    settings = dict.fromkeys([*names, "queueName", "maxWalltime"], "1")
    of_htcondor = names[names.index("sdfPath") :]
    for scheduler, own in (("pbs", set(names) - set(of_htcondor)), ("htcondor", of_htcondor)):
        script = fill(scheduler, " ".join(f"{{{name}}}" for name in own), **settings)
        assert (len(script.split()), "{" in script) == (len(own), False)
    assert len(names) == 36


def test_a_template_from_windows_gives_the_same_script(fill):
    assert fill("slurm", "é\r\n{workerID}\r\n".encode("utf-8-sig")) == "é\n7\n"


def test_a_description_has_htcondors_placeholders_and_no_comments(fill, tmp_path):
    text = "# {old}\noutput = {logDir}/{logSubdir}/$(Cluster).out\n{gtag} {sdfPath} {ioIntensity}"
    script = fill("htcondor", text, logDir="/logs", logBaseURL="http://logs")
    hour = re.match(r"output = /logs/(\d\d-\d\d-\d\d_\d\d)/", script)[1]
    assert script.splitlines()[1:] == [
        f"http://logs/{hour}/$(Cluster).out {tmp_path}/workers/7/7_submit.sdf 0"
    ]


@pytest.mark.parametrize(
    ("scheduler", "text", "words"),
    [
        ("cobalt", "{nNodes}", "unknown placeholder {nNodes}"),
        ("slurm", "{logDir}", "needs the setting logDir"),
        ("slurm", "f() { true; }; }", "write {{ and }}"),
        ("slurm", "{workerID}".encode("utf-16"), "is not UTF-8"),
        ("slurm", "\n", "is empty"),
    ],
)
def test_a_mistake_in_the_template_is_named(fill, scheduler, text, words):
    with pytest.raises(TrackerError, match=re.escape(words)):
        fill(scheduler, text)


@pytest.mark.parametrize("path", [None, "missing.sh", "/dev/zero"])
def test_a_template_that_cannot_be_read_is_refused(path):
    with pytest.raises(TrackerError, match=path or "templateFile"):
        Template({"templateFile": path}, "slurm")
