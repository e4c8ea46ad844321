"""What a job runs and prints stays off the page, even where a stored message quotes it."""

import pytest

from tracker.core.errors import InputError
from tracker.status.redaction import redact

SECRET = "hunter2"


def everything_shown(viewer):
    forms = ("/jobs/{}", "/sweeps/{}", "/sweeps/{}.csv")
    jobs = (form.format(job.id) for job in viewer.rig.api.list() for form in forms)
    return "".join(viewer.get(address).text for address in ("/", "/stuck", "/metrics", *jobs))


def test_nothing_of_a_jobs_spec_is_shown(rig, viewer, tmp_path):
    (folder := tmp_path / SECRET).mkdir()
    script = rig.site.write("job.sh", f"#!/bin/sh\necho {SECRET}\n")
    options = {"env": {"KEY": SECRET}, "workdir": folder, "output": f"{SECRET}.log"}
    rig.api.submit(script, [SECRET], require_line=SECRET, **options)
    rig.poll()
    rig.api.submit(command=["echo", SECRET], prepare=f"echo {SECRET}", cleanup=f"rm {SECRET}")
    rig.api.submit(command=f"KEY={SECRET} ./run")
    rig.api.submit(command=f"KEY=abc/{SECRET} ./run")
    assert SECRET not in everything_shown(viewer)


@pytest.mark.parametrize("setting", ["show_logs", "show_parameters"])
def test_opting_in_needs_an_access_token(rig, setting):
    with pytest.raises(InputError, match="need an access token; set token_file"):
        rig.reconfigure(web={setting: True})


@pytest.mark.parametrize(
    ("verdict", "shown"),
    [
        ("Invalid partition name specified", "as requested: Invalid partition."),
        ("Resource temporarily unavailable", "It waits behind job 1, which was not taken."),
        ("Socket timed out on send/recv operation", "Socket timed out"),
    ],
)
def test_a_refusal_that_quotes_the_script(rig, viewer, verdict, shown):
    rig.slurm.fail(
        "sbatch", f"in `{SECRET}`\nsbatch: error: Batch job submission failed: {verdict}"
    )
    rig.submit()
    rig.poll()
    rig.submit()
    assert SECRET in rig.api.get(1).detail
    text = everything_shown(viewer)
    assert (shown in text, SECRET in text) == (True, False)
    rig.advance(3600)
    assert SECRET not in everything_shown(viewer)


def test_a_queue_that_cannot_be_read_and_a_release_that_is_refused(rig, viewer):
    rig.slurm.fail("scontrol", f"{SECRET} for job 101")
    rig.submit()
    rig.poll()
    rig.slurm.fail("squeue", stdout=f"101|/home/ada/{SECRET}.sh\n", status=0)
    rig.poll(3600)
    assert rig.why(1).count(SECRET) == 2
    text = everything_shown(viewer)
    assert ("printed something unexpected" in text, SECRET in text) == (True, False)


def test_a_reporter_that_prints_its_environment(rig, viewer):
    command = ["sh", "-c", f"echo KEY={SECRET} >&2; exit 3"]
    rig.reconfigure(reporters={"chat": {"kind": "command", "command": command}})
    rig.running()
    rig.slurm.end("COMPLETED")
    rig.poll()
    for expected in ((None, "unreachable"), (1, "dead_effect")):
        rig.report("chat")
        assert expected in rig.stuck()
        assert SECRET in rig.why(1)
        text = everything_shown(viewer)
        assert ("ended with status 3" in text, SECRET in text) == (True, False)
        rig.advance(2 * 86400)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("PENDING (Priority)", "PENDING (Priority)"),
        ("Q (see /home/ada/run.sh)", None),
        ("Held: cannot open /home/ada/in.dat: Permission denied", "Permission denied"),
        (
            "could not start: /x: No such file or directory",
            "could not start; No such file or directory",
        ),
        ("squeue gave no answer within 1m30s", "gave no answer within 1m30s"),
        ("example.org answered 401: bad token abc", "answered 401"),
        ("no line of output matches 'abc'", "no line of output matches"),
        ("no line of output matches 'a' Connection refused'", "no line of output matches"),
        ("exit 12345678", None),
        ("", None),
        (None, None),
    ],
)
def test_the_gist(message, expected):
    assert redact(message) == expected


@pytest.mark.parametrize(
    "command",
    ["KEY=hunter2 ./run", "(KEY=hunter2 ./run)", ["KEY=hunter2", "./run"], ["run --key hunter2"]],
)
def test_a_job_is_not_named_after_what_may_be_a_secret(rig, command):
    assert rig.api.submit(command=command).name == "job"


def test_a_program_keeps_its_name_whatever_its_path(rig, tmp_path):
    (program := tmp_path / "size=3 solver").touch(mode=0o700)
    assert rig.api.submit(command=[program]).name == "size=3 solver"
