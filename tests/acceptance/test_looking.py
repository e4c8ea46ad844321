"""What `list`, `logs`, `show` and `wait` print about a sweep."""

import csv
import os
import pty
import re
import signal
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.terminal import converse
from tracker import config
from tracker.store import schema, terms
from tracker.store.tables import JOBS

TERMINAL = {"TERM": "xterm", "COLUMNS": "80", "LINES": "24", "LC_ALL": "C.UTF-8", "NO_COLOR": "1"}


def give_parameters(site, rows):
    with closing(schema.open_current(config.load(site.config))) as database, database.write() as to:
        for job, parameters in rows.items():
            to.execute(JOBS.update().where(JOBS.c.id == job).values(parameters=parameters))
        terms.add(to, [terms.Indexed(job, {}, own, None) for job, own in rows.items()])


def on_terminal(site, *arguments):
    status, shown = converse(lambda screen: site.start(*arguments, stdout=screen, env=TERMINAL))
    assert status == 0
    return re.sub(r"\x1b\[\d+m", "", shown).splitlines()


def words(text):
    return [line.split() for line in text.splitlines()]


@pytest.mark.both_engines
def test_a_sweep_is_folded_only_on_a_terminal(site):
    site.api.submit(command="true", name="alone")
    site.api.submit(command="true", name="train", array="1-70")
    site.api.cancel(["2-36"], timeout=0)
    site.api.submit_many(
        [{"name": f"fit-{n}", "labels": {"n": n % 2}} for n in range(3)], command="a"
    )
    give_parameters(site, {71: {"lr": "0.1"}})

    _, alone, train, fit = on_terminal(site, "list")
    assert alone.split()[:4] == ["1", "alone", "here", "pending"]
    assert re.fullmatch(r" 2-71  train +here +█████░░░░░ 35 pending, 35 cancelled +\S+", train)
    assert fit.startswith("72-74  fit-* ")
    assert words(site.run("list", "--fold", "--label", "n=0").stdout)[1][0] == "72+"

    piped = site.run("list")
    assert " ".join(words(piped.stdout)[0]) == "ID NAME CLUSTER NATIVE STATE REASON EXIT RAN AGE"
    assert (len(words(piped.stdout)), "--limit 0" in piped.stderr) == (51, True)
    whole = words(site.run("list", "--sweep", 9).stdout)
    assert (len(whole), whole[0][-1], whole[-1][-1]) == (71, "lr", "0.1")


@pytest.mark.both_engines
def test_parameters_are_columns_whatever_their_names(site):
    site.api.submit(command="true", name="train", array="1-60")
    rates = {1: "-0.5", 2: "1e-3", 3: "=1+1", 4: "-2+3", 5: "10", 6: "9"}
    give_parameters(site, {n: {"lr": lr, "name": "n", "ID": "7"} for n, lr in rates.items()})

    rows = list(csv.DictReader(site.run("list", "--sweep", 1, "--csv").stdout.splitlines()))
    assert (len(rows), list(rows[0])[-3:]) == (60, ["lr", "param.name", "param.ID"])
    assert (rows[0]["id"], rows[0]["name"], rows[0]["param.name"]) == ("1", "train", "n")
    assert [row["lr"] for row in rows[:7]] == ["-0.5", "1e-3", "'=1+1", "'-2+3", "10", "9", ""]
    assert site.json("list", "--param", "lr=9", "--columns", "id,param.name,lr") == [
        {"id": 6, "param.name": "n", "lr": "9"}
    ]
    for order, ids in (("lr", [1, 2, 6, 5, 4, 3, 7]), ("-lr,-id", [3, 4, 5, 6, 2, 1, 60])):
        assert [job["id"] for job in site.json("list", "--sort", order, "--limit", 7)] == ids
    assert "did you mean 'lr'" in site.run("list", "1-9", "--columns", "lrr", status=2).stderr


@pytest.mark.sqlite
def test_a_filter_that_matches_nothing_says_so(site):
    site.api.submit(command="true")
    give_parameters(site, {1: {"lr": "0.10"}})
    for command in (["list", "--csv"], ["stats", "--json"], ["logs"], ["cancel"]):
        said = site.run(*command, "--param", "lr=0.1").stderr
        assert re.search(r"those of lr include '0.10'.\n.*[Nn]o job (that )?matches", said)
    assert "no parameter 'rate', but 'lr'" in site.run("list", "--param", "rate=1").stderr


@pytest.mark.sqlite
def test_watch_redraws_until_it_is_interrupted(site):
    site.api.submit(command="true", array="1-30")
    screen, terminal = pty.openpty()
    process = site.start("list", "--watch", "--sweep", "last", stdout=terminal, env=TERMINAL)
    os.close(terminal)

    def read_until(text):
        shown = b""
        while text not in shown:
            shown += os.read(screen, 2**16)
        return shown.decode(errors="replace")

    first = read_until(b"Ctrl-C")
    assert ("No daemon is running" in first, "30 pending" in first) == (True, True)
    assert first.count("\n") < 24
    site.api.cancel(["last"], timeout=0)
    read_until(b"30 cancelled")
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    os.close(screen)
    assert "needs a terminal" in site.run("list", "--watch", status=2).stderr


@pytest.mark.sqlite
def test_the_output_of_several_jobs(site):
    script = r"seq 20; printf '\033[2Jend %s' $TRACKER_JOB_ID; exit 1"
    rows = [{}, {"error": "errors", "command": "echo out; echo err >&2"}, {}, {}, {"hold": True}]
    site.api.submit_many([{"command": script} | row for row in rows], name="j", workdir=site.folder)
    followed = site.run("logs", "--follow", "1-4").stdout
    assert set(re.findall(r"^==> Job (\d)", followed, re.MULTILINE)) == set("1234")
    assert re.findall(r"end (\d)", "".join(sorted(followed.splitlines()))) == list("134")
    pipe, missing = (Path(site.json("show", job)["output"]) for job in (3, 4))
    missing.unlink()
    pipe.unlink()
    os.mkfifo(pipe)

    done = site.run("logs", "last", "--tail", 2, status=1)
    assert done.stdout == (
        "==> Job 1: j, failed (exit code 1) <==\n20\n\x1b[2Jend 1\n\n"
        "==> Job 2: j, finished <==\nout\n\n==> Job 2 (errors): j, finished <==\nerr\n"
    )
    assert re.search("job 3: .*Not a regular file\n.*job 4 is missing.*\n.*for 1 job", done.stderr)
    assert site.run("logs", 1, 2, "--grep", "^1[12]").stdout.splitlines()[1:] == ["11", "12"]
    assert site.run("logs", 1, "--grep", "nowhere", status=1).stderr == "No line matches.\n"
    assert "not a regular expression" in site.run("logs", 1, "--grep", "(", status=2).stderr
    assert site.run("logs", 1, "--follow", "--tail", 1).stdout == "\x1b[2Jend 1"
    assert on_terminal(site, "logs", 1, "--tail", 1) == ["end 1"]
    assert site.run("show", 1).stdout.endswith(
        "output:\n12\n13\n14\n15\n16\n17\n18\n19\n20\nend 1\n"
    )
    assert site.run("show", 3).stdout.endswith("Not a regular file\n")


@pytest.mark.both_engines
def test_jobs_that_were_refused_alike_are_explained_once(rig):
    rig.submit(array="1-3")
    rig.slurm.fail("sbatch", "sbatch: error: invalid partition specified: nowhere")
    for _ in range(3):
        rig.poll()
    (said,) = rig.site.run("logs", "--reason", "rejected").stderr.splitlines()
    assert re.match(r"Job 1 and 2 more had no output, and failed \(rejected\): .*nowhere", said)


def test_the_output_of_an_earlier_attempt(site):
    site.configure(here={"scheduler": "local", "poll_interval": "0.2s", "retry_delay": "0.1s"})
    command = "echo >>runs$TRACKER_JOB_ID; wc -l <runs$TRACKER_JOB_ID; false"
    options = {"command": command, "workdir": site.folder, "retries": 1, "retry_on": "exit_code"}
    site.api.wait(site.api.submit_many([{}, {"output": "same"}, {"output": "same"}], **options))
    assert [site.run("logs", 1, "--attempt", n).stdout for n in (1, 2)] == ["1\n", "2\n"]
    assert "has had 2 attempts" in site.run("logs", 1, "--attempt", 3, status=1).stderr
    overwritten = site.run("logs", 2, "--attempt", 1, status=1)
    assert (overwritten.stdout, "attempt 2 of job 2 has" in overwritten.stderr) == ("", True)
    assert site.run("logs", 2, 3, 1).stdout.count("attempt 2, failed") == 3


@pytest.mark.sqlite
def test_the_commands_after_a_wait_select_just_its_failures(site):
    site.api.submit_many([{"command": f"exit {code}"} for code in (0, 3, 3, 4, 3)])
    said = site.run("wait", "last", status=3).stderr
    assert "3 jobs failed (exit code 3): 2-3, 5\n1 job failed (exit code 4): 4\n" in said
    assert said.endswith(" tracker rerun --sweep 1 --state failed\n")
    assert site.run("wait", "1-3", 2, 5, status=3).stderr.endswith(" tracker rerun 2-3 5\n")
