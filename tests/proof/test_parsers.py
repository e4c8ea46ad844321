"""Whatever bytes a parser is given, it has a result or a proper refusal, and never crashes.

Random bytes seldom get past the first check, so most inputs are good ones with damage.
"""

import io
import json
import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import eessi, fake_pbs
from tests.support.results import printed
from tests.support.site import ROOT
from tracker import config
from tracker.clients import buildkite
from tracker.context import Components
from tracker.core import units
from tracker.core.arrays import Array
from tracker.core.errors import InputError, RefusedError
from tracker.core.request import Request
from tracker.hosts.base import User
from tracker.hosts.local import LocalHost
from tracker.hosts.streams import OpenFile
from tracker.intake import job_list
from tracker.jobfiles import output_patterns, wrapper, wrapper_env
from tracker.jobfiles.scripts import Script
from tracker.reporters.markdown import markup
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.cobalt import listings as cobalt_listings
from tracker.schedulers.cobalt import logs as cobalt_logs
from tracker.schedulers.cobalt import records as cobalt
from tracker.schedulers.cobalt import responses as cobalt_answers
from tracker.schedulers.gridengine import accounting as qacct
from tracker.schedulers.gridengine import listings as sge_listings
from tracker.schedulers.gridengine import responses as sge_answers
from tracker.schedulers.gridengine.settings import GridEngineSettings
from tracker.schedulers.htcondor import ads, event_records, events
from tracker.schedulers.htcondor import responses as condor_answers
from tracker.schedulers.lsf import bhist, bjobs
from tracker.schedulers.lsf import records as lsf
from tracker.schedulers.lsf import responses as lsf_answers
from tracker.schedulers.pbs import output as pbs_output
from tracker.schedulers.pbs import records as pbs
from tracker.schedulers.pbs import responses as pbs_answers
from tracker.schedulers.slurm import listings, records
from tracker.schedulers.slurm import responses as slurm_answers
from tracker.schedulers.slurm.queue import Queue
from tracker.sources.eessi import comment, job_files
from tracker.system.shell import decode

NASTY = [
    b"\0",
    b"\xff",
    b"\n",
    b"\r",
    b"\x1f",
    b'"',
    b"'",
    b"\\",
    b"-",
    b"%",
    b"$(",
    b"[",
    b"{",
    b"=",
]
NASTY += [
    b"",
    b" ",
    b":",
    b",",
    b"0",
    b"-1",
    b"9" * 12,
    b"9" * 5000,
    b"1e999",
    b"null",
    b"[]",
    b"true",
]
NASTY += ["²".encode(), "٣".encode(), b"\\ud800", b"\\u0000"]
PARSERS = {}


def parser(*samples, refuses=()):
    def register(function):
        PARSERS[function.__name__] = function, [s.encode() for s in samples], refuses
        return function

    return register


def said(content, status=0, stream="stdout"):
    return printed("program", status, **{"stdout": "", "stderr": "", stream: decode(content)})


def as_file(content):
    Path("input").write_bytes(content)
    return "input"


RECORD = "RUNNING|0:0|0|5|1772366400|1772366400|N/A|1-10:00|home|0|n[1-2]|None|9|NO|"
RECORD += "cpu=4,gres/gpu=2|p|a|/a/b.sh|hi"
ACCOUNT = "CANCELLED by 1|3:9|1772366400|1772366401|1772366409|0|n1|"
ACCOUNT += "10:00|9|cpu=4,gres/gpu=2|p|a|note|sbatch a.sh|\n"


@parser(f"7_1|{RECORD}END\n8+0|{RECORD}END\n".replace("|", "\x1f"), refuses=QueryFailedError)
def squeue(content):
    list(Queue(content, "END", "0", named_realm=False))


@parser(f"7|{ACCOUNT}8_[1-3,7%2]|{ACCOUNT}".replace("|", "\x1f"), refuses=QueryFailedError)
def sacct(content):
    records.parse_accounting(decode(content), "0")


@parser(f"ada|a|/w|8_[1-3]|{ACCOUNT}ada|a|/w|8_4|{ACCOUNT}", refuses=QueryFailedError)
def sacct_for_adoption(content):
    listings.parse_accounting(decode(content), "|", "0")


@parser(
    "101;alpha\n",
    "12.0 - 12.0\nActionResult = 1\njob_12_0 = 5\n",
    "7.server\n",
    "sbatch: error: Batch job submission failed: Socket timed out for job 7\n",
    "qdel: Unauthorized Request 7.server\nqsub: would exceed limit\n",
)
def answers_to_requests(content):
    for result in (said(content), said(content, 1, "stderr")):
        for module in (slurm_answers, condor_answers, cobalt_answers):
            module.to_submission(result)
            module.to_action(result, ["7", "12.0"])
        sge_answers.to_submission(result, is_array=False)
        sge_answers.to_action(result, ["7", "7_1"])
        pbs_answers.to_submission(result, "")
        pbs_answers.to_action(result, ["7.server"])


AD = {"ClusterId": 1, "ProcId": 0, "JobStatus": 4, "ExitCode": 3, "QDate": 1772366400, "Out": "o"}
AD |= {
    "ExitBySignal": True,
    "ExitSignal": 9,
    "RemoteHost": "s@n",
    "AssignedGPUs": "a,b",
    "Cmd": "/c",
}


@parser(json.dumps([AD, AD | {"JobStatus": 3}], indent=1), refuses=QueryFailedError)
def condor_q(content):
    for ad in ads.parse("condor_q", decode(content)):
        ads.adoptable_job(ad, "me", in_queue=True)


LOGS = [
    (ROOT / "tests/captures/htcondor" / name).read_text() for name in ("events.json", "events.txt")
]


@parser(
    *(log[log.index(word) - 700 :][:2000] for log in LOGS for word in ("ReturnValue", "HoldReason"))
)
def event_log(content):
    clock = event_records.Clock(UTC, datetime(2026, 12, 31, tzinfo=UTC), None)
    for stretch in events.stretches(io.BytesIO(content), 0):
        if stretch.event and (at := clock.read(stretch.event.stamp)):
            event_records.observation(stretch.event, at)


JOB = {"Job_Name": "a", "Job_Owner": "ada@h", "job_state": "F", "Exit_status": 271, "run_count": 2}
JOB |= {"qtime": "Sun Mar  1 12:00:00 2026", "stime": "Sun Mar  1 12:00:00 2026", "substate": 92}
JOB |= {
    "exec_host": "n1/0*2+n2/0",
    "Resource_List": {"walltime": "01:00:00"},
    "Output_Path": "h:/o",
}
JOB |= {"Variable_List": {"PBS_O_WORKDIR": "/w"}, "resources_used": {"walltime": "00:10:00"}}


@parser(fake_pbs.as_json({"7.s": JOB}), fake_pbs.as_text("7.s", JOB), "7.s\n8[].s\n")
def pbs_qstat(content):
    with suppress(QueryFailedError):
        pbs_output.parse_qselect(said(content))
    for read in (pbs_output.parse_json, pbs_output.parse_text):
        with suppress(QueryFailedError):
            for job in read(said(content)).jobs.items():
                pbs.adoptable_job(*job, "me")


@parser(
    "<job_info><job_list><JB_job_number>7</JB_job_number><JB_owner>a</JB_owner><state>r</state>"
    "<JAT_start_time>2026-03-01T12:00:00</JAT_start_time><tasks>1-3:2</tasks></job_list></job_info>",
    "job_number: 7\nsubmission_time: 03/01/2026 12:00:00.1\nerror reason 1: a\n",
    f"{'=' * 30}\njobnumber 7\nowner a\nqsub_time Sun Mar  1 12:00:00 2026\nfailed 37 : a\n"
    "start_time 2026-03-01 12:00:00\nexit_status 137\nmaxvmem 1.5GB\ncategory -l h_rt=1:0:0\n",
)
def grid_engine_output(content):
    for read in (sge_listings.parse_list, sge_listings.parse_details):
        with suppress(QueryFailedError):
            read(said(content))
    with suppress(QueryFailedError):
        for runs in qacct.parse(said(content), ["7"]).values():
            site = GridEngineSettings(scheduler="gridengine")
            list(qacct.records(qacct.of_one_job(runs, None), "a", site, is_wrapped=True))


@parser(
    '{"JOBS":1,"RECORDS":[{"JOBID":"7","JOBINDEX":"2","USER":"a","STAT":"EXIT","EXIT_CODE":"3",'
    '"START_TIME":"Feb 29 12:00 L","RUNTIMELIMIT":"10.0/n","MAX_MEM":"1.5 Gbytes"}]}',
    "Job <7[2]>, User <a>\nSun Mar  1 12:00:00 2026: Dispatched to <n>;\n"
    "Sun Mar  1 12:00:09 2026: Exited by signal 9.\nSummary of time\n",
    "Job <7> is submitted to queue <a>.\nJob <7[1-2]>: Job has already finished\n",
)
def lsf_output(content):
    lsf_answers.to_submission(said(content))
    lsf_answers.to_action(replace(said(content), status=255), ["7_2"])
    for read in (bjobs.parse, bhist.parse):
        with suppress(QueryFailedError):
            for row in read(said(content)):
                lsf.adoptable_job(row, User("a", "1", "/a"), datetime.now(UTC))


FORM = cobalt.Form(*cobalt_listings.TEXTS)
FIELDS = {"User": "ada", "State": "running", "WallTime": "01:00:00", "Location": "1-2"}
FIELDS |= dict.fromkeys(("SubmitTime", "StartTime"), "Sun Mar 01 12:00:00 2026 +0000 (UTC)")
BLOCK = "".join(
    f"    {name} : {'-' if name.startswith('End') else FIELDS.get(name, '/a')}\n"
    for name in FORM.header.split(":")[1:]
)


@parser(f"JobID: 7\n{BLOCK}\n", refuses=QueryFailedError)
def cobalt_qstat(content):
    for row in FORM.rows(decode(content)):
        cobalt_listings.from_row(row, "me", "cobalt.log")


STAMP = "Fri Feb 02 18:00:04 2018 +0000 (UTC)"


@parser(
    f"Jobid: 7\n{STAMP} submitted with cwd set to: /w\n{STAMP} COBALT_STARTTIME=1517593442\n"
    f"{STAMP} Info: task completed normally with an exit code of 3; initiating job cleanup\n"
)
def cobaltlog(content):
    for story in cobalt_logs.read(OpenFile(io.BytesIO(content), 0, "me"), {"7"}).values():
        cobalt_listings.from_log(story, "input", "me")


@parser("started=1772366400.5\nwritten=1772366409,1\nhost=n1\nstatus=3\nkilled=\nsignal=TERM\n")
def exit_file(content):
    wrapper._parse(0, content)


@parser(
    "#!/bin/bash -l\n#SBATCH -J 'a b' --array=0-9%2 -o %j.out\n#SBATCH --mem=4G\necho\n",
    "#PBS -l select=2:ncpus=4:mem=1gb,walltime=1:00:00 -J 1-3 -v A=1\n#PBS -l nodes=2:ppn=4\n",
    "#$ -pe smp 2-4 -t 1-9:2 -tc 2 -v A='b c' -soft -l a=1 -o $JOB_ID/ -S /bin/sh -wd ~\n",
    "#BSUB -J 'a[1-9:2]%2' -n 2,4 -R 'rusage[mem=1] span[ptile=2]' -env all,A=1 -o %J.%I\n",
    "#COBALT -n 2 -t 10 --env A=1:B=2 -O out --jobname 'a'\necho\n",
    "n = 2\nif x\nlog = $(n:1)\nendif\noutput = $(Cluster).$(Process)\nqueue $(n)\n",
    refuses=InputError,
)
def job_script(content):
    script = Script.read(as_file(content))
    assert script.interpreter
    for cluster in Components(config.load()).clusters.values():
        with suppress(InputError):
            cluster.interpret(Request(script="input", ntasks=2), script, {})


@parser(
    '{"command": ["a"], "time": "1:30", "memory": "4G", "array": "0-3", "labels": {"a": 1.5}}\n',
    'Title\nscript;Time;env.A;args;retries;After OK\na.sh;90;"x;y";"1 \'2 3\'";2;1\n',
    refuses=InputError,
)
def from_file(content):
    list(job_list.read(content, "input", {}))


@parser(
    'state_dir = "~/s"\n[clusters.c]\nscheduler = "htcondor"\nlost_after = "5m"\n[groups."*"]\n'
    'max_active = 1\n[sources.s]\nkind = "htcondor-log"\ncluster = "c"\npath = "~/l"\n'
    'timezone = "UTC"\nstart_at = 2026-03-01T12:00:00\n',
    '[clusters.c]\nscheduler = "slurm"\n[sources.s]\nkind = "buildkite"\ncluster = "c"\n'
    'queue = "q"\norganization = "o"\ntoken_file = "~/t"\napi_url = "http://h:1/v2"\n'
    'output = "/{date}"\n',
    refuses=InputError,
)
def settings_file(content):
    Components(config.load(as_file(content))).checked()


@parser("1h30m", "2-12:00:30", "4.5GiB", "0-99:3,200%10", "%5j-%x\\%")
def small_words(content):
    text = decode(content)
    for read in (units.parse_duration, units.parse_time_limit, units.parse_memory, Array.parse):
        with suppress(ValueError):
            read(text)
    output_patterns.expand(text, own_id="7", name="n", user="u", hosts=text)
    wrapper_env.file_name(text, name="n", user="u", task=None)


STEP = {"id": "a", "type": "script", "state": "x", "web_url": "http://h/#a", "agent": {"name": "n"}}
BUILD = {"id": "b", "number": 1, "state": "x", "pipeline": {"slug": "p"}}


@parser(json.dumps(BUILD | {"jobs": [STEP | {"agent_query_rules": ["a=b"]}]}))
def buildkite_build(content):
    try:
        found = json.loads(content)
    except ValueError:
        return
    assert all(step.tags is not None for step in buildkite._parse_steps(found))


BOT = (
    '[clusters.c]\nscheduler = "slurm"\n[sources.s]\nkind = "eessi"\ncluster = "c"\n'
    'api_url = "http://127.0.0.1:1"\napp_cfg = '
)
APP = "[github]\napp_id = 1\ninstallation_id = 2\nprivate_key = ~/k\n[job_manager]\n"


@parser(
    f"{APP}job_ids_dir = $HOME/ids\npoll_interval = 60\npoll_command = /s/squeue -M a\n"
    "scontrol_command = s --clusters=%%(cluster)s\n[buildenv]\njob_name = n\n"
    "job_handover_protocol = delayed_begin\n",
    f"{APP}[finished_job_comments]\nsuccess = {{tarball_name!r:>9}} {{tarball_size:9.3f}}\n"
    "multiple_tarballs = {num_tarballs:3}\n  100%%\n",
    refuses=InputError,
)
def eessi_app_cfg(content):
    Path("bot.toml").write_text(BOT + json.dumps(str(Path(as_file(content)).absolute())))
    Components(config.load("bot.toml")).checked()


@parser("[PR]\nrepo = a/b\npr_number = 7\npr_comment_id = 77\n\n", refuses=InputError)
def eessi_metadata(content):
    read = job_files.metadata_of(str(Path.cwd()), "7")
    Path(read.path).write_bytes(content)
    job_files.labels(read, LocalHost(Path.cwd()).perform([read]))


@parser("[RESULT]\ncomment_description = <b>5%</b>\nstatus = SUCCESS\nartefacts =\n  a.tar.gz\n")
def eessi_result(content):
    (path := Path(job_files.path_of(str(Path.cwd()), "7", "result"))).write_bytes(content)
    outcome = job_files.outcome(LocalHost(Path.cwd()), path)
    assert not re.search(rb"[|\r\n]", markup(outcome.description).encode())


@parser(f"{eessi.first_comment(7)}\r\n|Mar 01|running|a|\n\nA note.", refuses=RefusedError)
def eessi_comment(content):
    body = content.decode(errors="replace")
    before, after = (
        comment._ROW.findall(it) for it in (body, comment._with_rows(body, ["|a|b|c|"]))
    )
    assert after == [*before, "b"]


@st.composite
def damaged(draw, samples):
    pieces = re.findall(rb"\w+|\W", draw(st.sampled_from(samples)))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(pieces)))
        pieces[at : at + draw(st.integers(0, 2))] = [
            draw(st.sampled_from(NASTY) | st.binary(max_size=4))
        ]
    return b"".join(pieces)


@pytest.mark.parametrize("name", PARSERS)
def test_any_bytes_give_a_result_or_a_refusal(name):
    parse, samples, refusals = PARSERS[name]
    for sample in samples:  # Undamaged, each gets through.
        parse(sample)

    @settings(max_examples=200, suppress_health_check=list(HealthCheck))
    @given(damaged(samples) | st.binary())
    def check(content):
        with suppress(refusals):
            parse(content)

    check()
