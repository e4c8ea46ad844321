"""What a job gets, and how its end is read."""

import os

import pytest

ENDS = {
    "true": ("finished", None, 0),
    "exit 3": ("failed", "exit_code", 3),
    "exit 137": ("failed", "exit_code", 137),
    "sleep 0.1; kill -KILL $$": ("failed", "signal", 137),
}
ODD = "a b'c\"d $(touch pwned) $(Cluster) $$(OpSys) `id` #,=;\\ é"


def test_each_end_is_the_true_one(site, backend):
    site.use(backend, poll_interval="2s")  # Slurm's shortest time limit is a minute.
    jobs = site.api.submit_many({"command": command} for command in ENDS)
    stubborn = "trap 'exit 0' TERM; sleep 600 & wait"
    late = site.api.submit(command=stubborn, time=backend.short_limit)
    site.api.wait([*jobs, late], timeout="4m")
    assert {command: site.end(job) for command, job in zip(ENDS, jobs, strict=True)} == ENDS
    assert site.end(late)[:2] == ("failed", "timeout")
    assert site.events(jobs[0]) == ["submit", "hold", "release", "start", "finish"]
    assert site.json("show", jobs[0].id)["attempts"][0]["runs"] == 1


@pytest.mark.real_exec
def test_a_job_has_its_folder_its_variables_and_its_text_as_given(site, backend):
    workdir = site.folder / "it's $HOME, 100%"
    workdir.mkdir()
    script = site.write(
        "job.sh",
        'printf "%s|" "$PWD" "$1" "$GIVEN" "$INHERITED" "$TRACKER_JOB_ID"; module; echo oh >&2',
    )
    inherited = {"INHERITED": f"{ODD}\nmore", "BASH_FUNC_module%%": "() { echo loaded\n}"}
    inherited = backend.inheriting(inherited)
    site.use(backend)
    options = ["--name", ODD, "--workdir", workdir, "--env", f"GIVEN={ODD}"]
    options += ["--output", "out %j.log", "--error", "err"]
    job = site.submit("--timeout", "2m", *options, script, ODD, env=inherited)

    output = workdir / f"out {site.api.get(job).native_id}.log"
    assert output.read_text() == f"{workdir}|{ODD}|{ODD}|{ODD}\nmore|{job}|loaded\n"
    assert site.run("logs", job).stdout == output.read_text()
    assert "oh\n" in (workdir / "err").read_text()
    assert sorted(os.listdir(workdir)) == ["err", output.name]  # noqa: PTH208
    assert not list(site.folder.rglob("pwned"))


def test_an_array_has_a_job_and_a_log_for_each_task(site):
    command = "echo task $TRACKER_ARRAY_INDEX; exit $TRACKER_ARRAY_INDEX"
    tasks = site.api.wait(site.api.submit_many([{"command": command}], array="0-2"), timeout="2m")
    assert [task.exit_code for task in tasks] == [0, 1, 2]
    assert [site.run("logs", task.id).stdout for task in tasks] == [f"task {n}\n" for n in range(3)]


def test_each_row_of_a_sweep_has_its_own_values_and_log(site):
    site.write("row.sh", '#!/bin/sh\necho "$1|$TRACKER_PARAM_x|$OWN"\n')
    options = ["--param", "x=0.10,$(Process) %j", "--env", "OWN=<{x}>", "-o", "out/{x}.%j"]
    site.run("submit", "--wait", *options, "--require-line", "<{x}>", "row.sh", "{x}")
    assert site.run("logs", 1).stdout == "0.10|0.10|<0.10>\n"
    (second,) = site.folder.glob("out/$(Process) %j.*")
    assert second.read_text() == "$(Process) %j|$(Process) %j|<$(Process) %j>\n"


def test_a_retry_is_a_new_attempt(site, backend):
    site.use(backend, retry_delay="0s")
    command = "[ -e tried ] || { touch tried; exit 1; }"
    job = site.api.wait(site.api.submit(command=command, retries=1, retry_on="exit_code"))
    assert (job.state, job.attempt) == ("finished", 2)


def test_a_rerun_takes_the_edited_script_and_keeps_the_earlier_attempt(site):
    script = site.write("job.sh", "#!/bin/sh\necho old; exit 1\n")
    job = site.api.wait(site.api.submit(script, output=site.folder / "job.log"))
    script.write_text("#!/bin/sh\necho new $A\n")
    site.run("rerun", job.id, "--env", "A=1")
    assert site.api.wait(job).state == "finished"
    logs = [site.run("logs", job.id, "--attempt", number).stdout for number in (1, 2)]
    assert logs == ["old\n", "new 1\n"]
    assert "echo old" in site.run("show", job.id, "--script", "--attempt", 1).stdout


@pytest.mark.not_local
def test_a_refusal_fails_the_job_with_the_schedulers_words(site, backend):
    job = site.api.wait(site.api.submit(command="true", **backend.refused), timeout="1m")
    assert (job.state, job.reason) == ("failed", "rejected")
    assert backend.refusal in job.detail
