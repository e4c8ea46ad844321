"""The `eessi` source, between the fake Slurm and the fake GitHub."""

import os
import re
import shlex
from datetime import timedelta

import pytest

from tests.support import fake_github as fake
from tests.support.eessi import (
    GOOD_OUTPUT,
    TARBALL,
    first_comment,
    result,
    rows,
    statuses,
    write_metadata,
)
from tests.support.fake_github import FakeGitHub
from tests.support.server import DROP, Answer
from tracker import InputError, config
from tracker.context import Components, utc_now
from tracker.operations import doctor
from tracker.operations.dry_run import dry_run
from tracker.store import components

APP_CFG = f"""\
[github]
app_id = {fake.APP_ID}
installation_id = {fake.INSTALLATION_ID}
private_key = key.pem

[job_manager]
job_ids_dir = ids
"""
OLD_WORDS = """
[new_job_comments]
awaits_lauch = off it goes, 100%%
[running_job_comments]
running_job = {job_id} | runs
[finished_job_comments]
success = SUCCESS {tarball_name} {tarball_size}
failure = sad FAILURE
no_slurm_out = no {slurm_out}
slurm_out = has {slurm_out}
missing_modules = modules
no_tarball_message = message
no_matching_tarball = none like {tarball_pattern}
multiple_tarballs = {num_tarballs} like {tarball_pattern}
"""
NEW_WORDS = """
[finished_job_comments]
job_result_unknown_fmt = UNKNOWN {filename}
job_test_unknown_fmt = UNKNOWN {filename}
"""


class Bot:
    def __init__(self, rig, github):
        self.rig, self.github = rig, github
        self.ids = rig.site.folder / "ids"
        rig.site.write("key.pem", fake.private_key())

    def configure(self, app_cfg="", **settings):
        path = self.rig.site.write("app.cfg", APP_CFG + app_cfg)
        source = {"kind": "eessi", "cluster": "hpc", "app_cfg": path, "reporter": "pr"}
        app = {"app_id": fake.APP_ID, "installation_id": fake.INSTALLATION_ID}
        app |= {"private_key_file": path.with_name("key.pem")}
        pr = {"kind": "github", "api_url": self.github.url, "write_interval": "0s", **app}
        self.rig.reconfigure(sources={"bot": source | settings}, reporters={"pr": pr})

    def folder(self, native_id=101):
        folder = self.rig.site.folder / f"pr 7 = 5%j/{native_id}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def queue(self, native_id=101, **fields):
        held = {"Reason": "JobHeldUser", "PriorityLong": 0, "WorkDir": str(self.folder(native_id))}
        self.rig.slurm.add(native_id, **held | fields)

    def announce(self, native_id=101, *, by_id=True):
        comment = self.github.add(first_comment(native_id), fake.BOT)
        folder = self.folder(native_id)
        write_metadata(folder, native_id, fake.REPO, fake.PULL, comment if by_id else None)
        return comment

    def submit(self, native_id=101, **fields):
        self.queue(native_id, **fields)
        return self.announce(native_id)

    def link(self, native_id, kind="submitted"):
        (self.ids / kind).mkdir(parents=True, exist_ok=True)
        (self.ids / kind / str(native_id)).symlink_to(self.folder(native_id))

    def leave(self, files, native_id=101):
        for name, text in files.items():
            (self.folder(native_id) / name.replace("ID", str(native_id))).write_text(text)

    def work(self):
        rig = self.rig
        rig.poll_source("bot")
        rig.poll()
        while due := rig.verify():
            rig.advance(max((due - rig.now).total_seconds(), 30))
        rig.report("bot/links")
        rig.report("bot/comment")

    def build(self, files, state="COMPLETED", **fields):
        """Returns its comment."""
        comment = self.submit(State="RUNNING", NodeList="n1", StartTime=self.rig.slurm["now"])
        self.leave(files)
        self.rig.slurm.end(state, **fields)
        self.work()
        return self.body(comment)

    def body(self, comment):
        return self.github.comments[comment]["body"]

    def released(self):
        return [call[1] for call in self.rig.slurm.calls("scontrol")]

    def error(self):
        return self.rig.read(components.health)["source:bot"].error


GOOD = {"slurm-ID.out": GOOD_OUTPUT, TARBALL: ""}


def says(kind, status, description=None):
    text = f"comment_description = {description or f'<b>{status}</b>'}\nstatus = {status}\n"
    return {f"_bot_jobID.{kind}": f"[{kind.upper()}]\n{text}artefacts =\n    {TARBALL}\n"}


@pytest.fixture
def bot(rig):
    with FakeGitHub(lambda: rig.now) as github:
        bot = Bot(rig, github)
        bot.configure()
        yield bot


def test_a_build_from_its_hold_to_its_comment(rig, bot):
    bot.configure(OLD_WORDS)
    comment = bot.submit()
    assert "bot: would adopt 101 (job.sh)" in dry_run(rig.context)
    assert not bot.ids.exists()
    bot.work()
    assert (bot.ids / "submitted/101").readlink() == bot.folder()
    rig.slurm.start()
    bot.work()
    bot.leave(GOOD)
    os.truncate(bot.folder() / TARBALL, 2**29 + 1)
    rig.slurm.end("COMPLETED")
    bot.work()
    bot.work()
    assert bot.body(comment).removeprefix(first_comment(101)).split("\n") == [
        "",
        "|Mar 01 12:00:31 UTC 2026|released|off it goes, 100%|",
        "|Mar 01 12:00:31 UTC 2026|running|101 &#124; runs|",
        f"|Mar 01 12:01:02 UTC 2026|finished|SUCCESS {TARBALL} 0.5|",
    ]
    assert (rig.end(1), bot.released()) == (("finished", None, 0), ["101"])
    assert list(bot.ids.glob("*/*")) == [bot.ids / "finished/101"]
    assert len(bot.github.comments) == len(rig.api.list()) == 1


def test_other_jobs_are_left_alone_and_late_metadata_is_found(rig, bot):
    bot.configure("[buildenv]\njob_name = job.sh", only_jobs="101,102, 103,104")
    bot.queue(101)
    bot.queue(102)
    bot.leave({"_bot_jobID.metadata": ""}, 102)
    bot.submit(103, Name="another bot's")
    bot.submit(104, UserID=4321)
    bot.submit(105)
    bot.work()
    assert (rig.api.list(), bot.error()) == ([], None)
    bot.announce(102)
    bot.work()
    assert bot.released() == ["102"]


def test_only_the_hold_that_was_handed_over_is_lifted_and_once(rig, bot):
    bot.submit(101)
    bot.submit(102, Reason="JobHeldAdmin")
    bot.submit(103, RestartCnt=1)
    bot.submit(104)
    bot.link(104)
    rig.poll_source("bot")
    rig.restart()
    bot.work()
    rig.slurm.set(101, Reason="JobHeldUser", PriorityLong=0)
    bot.work()
    bot.work()
    assert bot.released() == ["101"]
    assert [job.reason for job in rig.api.list()] == ["user", "scheduler", "user", "user"]


def test_with_a_delayed_begin_nothing_is_released(bot):
    bot.configure("[buildenv]\njob_handover_protocol = delayed_begin")
    comment = bot.submit(101, Reason="BeginTime", PriorityLong=5)
    bot.submit(102)
    bot.work()
    assert (statuses(bot.body(comment)), bot.released()) == (["received"], [])


def test_bad_metadata_is_named_and_holds_up_no_other_job(bot):
    bot.submit(101)
    bot.submit(102)
    bot.leave({"_bot_jobID.metadata": "[PR]\nrepo = a/b\npr_number = seven"})
    bot.work()
    assert bot.released() == ["102"]
    assert bot.error().endswith("_bot_job101.metadata: [PR] pr_number must be a number")


@pytest.mark.parametrize(
    ("files", "detail", "causes"),
    [
        ({TARBALL: ""}, "no output file", ["no slurm-101.out"]),
        (
            {"slurm-ID.out": "echo No missing modules!\n"},
            "modules are missing; no tarball message; no tarball",
            ["has slurm-101.out", "modules", "message", "none like eessi-*software-*.tar.gz"],
        ),
        (
            GOOD | {"eessi-software-2.tar.gz": ""},
            "2 tarballs",
            ["has slurm-101.out", "2 like eessi-*software-*.tar.gz"],
        ),
    ],
)
def test_each_cause_of_failure_is_listed(rig, bot, files, detail, causes):
    bot.configure(OLD_WORDS)
    _, text = rows(bot.build(files))[-1]
    assert text.startswith("sad FAILURE <ul>")
    assert re.findall("<li>(.*?)</li>", text) == causes
    assert (rig.where(1), rig.api.get(1).detail) == (("failed", "check_failed"), detail)


@pytest.mark.parametrize(
    ("files", "end", "word", "tested"),
    [
        (says("result", "SUCCESS") | says("test", "SUCCESS"), None, "SUCCESS", "<b>SUCCESS</b>"),
        (says("result", "SUCCESS") | says("test", "FAILURE"), "check_failed", "SUCCESS", "FAILURE"),
        (says("result", "SUCCESS"), None, "SUCCESS", "UNKNOWN _bot_job101.test"),
        (says("result", "FAILURE") | GOOD, "check_failed", "FAILURE", "UNKNOWN"),
        ({"_bot_jobID.result": "garbage"} | GOOD, "check_failed", "UNKNOWN", "UNKNOWN"),
        (GOOD, None, "SUCCESS", "UNKNOWN"),
    ],
)
def test_the_result_and_test_files_come_first(rig, bot, files, end, word, tested):
    bot.configure(NEW_WORDS)
    body = bot.build(files)
    assert statuses(body) == ["running", "finished", "test result"]
    assert rig.where(1) == ("failed" if end else "finished", end)
    assert result(body) == word
    assert tested in rows(body)[-1][1]


@pytest.mark.parametrize(
    ("status", "description", "word"),
    [
        ("FAILURE", "it broke", "FAILURE"),
        ("FAILURE", "no SUCCESS", "FAILURE"),
        ("SUCCESS", "all is well", "SUCCESS"),
        ("SUCC", "SUCCESS", "UNKNOWN"),
    ],
)
def test_the_row_says_what_the_status_does(bot, status, description, word):
    assert result(bot.build(says("result", status, description))) == word


@pytest.mark.parametrize(
    ("description", "row"),
    [
        ("SUCCESS 100%% built", "SUCCESS 100% built"),
        ("%(Status)s at %(site)s", "SUCCESS at 5% of SUCCESS"),
        ("SUCCESS 5% %%(status)s %(nope)s %(status)d", "SUCCESS 5% %(status)s %(nope)s %(status)d"),
        ("SUCCESS %(comment_description)s", "SUCCESS %(comment_description)s"),
    ],
)
def test_fields_in_a_jobs_files_are_filled_in(bot, description, row):
    files = says("result", "SUCCESS", description) | says("test", "SUCCESS", description)
    default = "[DEFAULT]\nsite = 5%% of %(status)s\n"
    body = bot.build({name: default + text for name, text in files.items()})
    assert [text for _, text in rows(body)[-2:]] == [row, row]


def test_fields_in_the_metadata_are_filled_in(rig, bot):
    bot.submit()
    bot.leave({"_bot_jobID.metadata": "[PR]\nn = 7\nrepo = a/b%(n)s\npr_number = %(n)s"})
    rig.poll_source("bot")
    assert rig.api.get(1).key == "a/b7#7/101"


def test_fields_that_would_fill_the_memory_make_a_file_unreadable(bot):
    lines = "".join(f"v{n} = {f'%(v{n + 1})s' * 50}\n" for n in range(9))
    head = f"[RESULT]\nstatus = SUCCESS\ncomment_description = %(v0)s\nv9 = {'x' * 1000}\n"
    assert result(bot.build({"_bot_jobID.result": head + lines})) == "UNKNOWN"


def test_scontrol_is_filled_in_for_each_job(rig, bot):
    real = shlex.join(rig.cluster_settings["commands"].pop("scontrol"))
    seen = rig.site.folder / "seen"
    fields = "%%(jobid)s %%(cluster)s %%(partition)s %%(state).4s '%%(reason)s' 1%%%%"
    bot.configure(f"scontrol_command = echo {fields} >> {seen}; {real}")
    bot.submit(101)
    bot.submit(102, Partition="a,$(b) c")
    bot.work()
    assert seen.read_text().splitlines() == [
        "101 home batch PEND JobHeldUser 1%",
        "102 home a,__b__c PEND JobHeldUser 1%",
    ]
    assert bot.released() == ["101", "102"]


def test_a_missing_scontrol_is_named_unless_its_path_depends_on_the_job(rig, bot):
    del rig.cluster_settings["commands"]["scontrol"]
    bot.configure("scontrol_command = /nowhere/%%(cluster)s/scontrol")
    assert rig.api.adopt() == []
    bot.configure("scontrol_command = /nowhere/scontrol -M %%(cluster)s")
    with pytest.raises(InputError, match="/nowhere/scontrol"):
        rig.api.adopt()


def test_a_result_that_can_never_be_read_is_unknown(rig, bot):
    (bot.folder() / "_bot_job101.result").symlink_to("_bot_job101.result")
    bot.submit()
    rig.slurm.start()
    rig.slurm.end("COMPLETED")
    rig.poll_source("bot")
    rig.advance(60)
    rig.verify()
    assert rig.where(1) == ("failed", "check_failed")


@pytest.mark.parametrize(
    ("early", "late"),
    [(GOOD, says("result", "FAILURE")), (says("result", "SUCCESS"), says("test", "FAILURE"))],
)
def test_a_failure_that_shows_late_counts_though_no_template_tells_of_it(rig, bot, early, late):
    bot.submit()
    bot.leave(early)
    rig.slurm.start()
    rig.slurm.end("COMPLETED")
    rig.poll_source("bot")
    rig.verify()
    rig.advance(20)
    bot.leave(late)
    bot.work()
    assert rig.where(1) == ("failed", "check_failed")


def test_a_result_that_shows_late_counts(rig, bot):
    bot.submit()
    rig.slurm.start()
    rig.slurm.end("COMPLETED")
    rig.poll_source("bot")
    rig.verify()
    rig.advance(20)
    bot.leave(says("result", "SUCCESS") | says("test", "SUCCESS"))
    rig.verify()
    assert rig.where(1) == ("finished", None)


@pytest.mark.parametrize(
    ("state", "end", "words"),
    [
        ("TIMEOUT", ("failed", "timeout"), "time limit"),
        ("OUT_OF_MEMORY", ("failed", "out_of_memory"), "out of memory"),
        ("CANCELLED", ("cancelled", "scheduler"), "cancelled"),
    ],
)
def test_what_slurm_did_to_it_is_reported(rig, bot, state, end, words):
    body = bot.build(says("result", "SUCCESS"), state)
    assert (rig.where(1), result(body)) == (end, "FAILURE")
    assert words in rows(body)[-1][1]


def test_a_description_keeps_its_markup_and_breaks_nothing(bot):
    text = "<details>SUCCESS 5% a|b @ada &#64;bob</td><!--\n  |x|finished|y|</details>\\"
    body = bot.build(says("result", "SUCCESS", text))
    assert rows(body)[-1][1] == (
        "<details>SUCCESS 5% a&#124;b @&#8203;ada @&#8203;bob&lt;/td>&lt;!-- "
        "&#124;x&#124;finished&#124;y&#124;</details>&#92;"
    )


def test_long_descriptions_are_cut_to_fit(bot):
    long = "SUCCESS " + "@" * 40_000
    body = bot.build(says("result", "SUCCESS", long) | says("test", "SUCCESS", long))
    assert (statuses(body)[-1], result(body)) == ("test result", "SUCCESS")


@pytest.mark.parametrize(("files", "end"), [(GOOD, ("finished", None)), ({}, ("failed", "lost"))])
def test_without_accounting_its_files_are_the_evidence(rig, bot, files, end):
    comment = bot.submit()
    bot.work()
    bot.leave(files)
    rig.slurm.purge()
    bot.work()
    rig.advance(300)
    bot.work()
    assert (rig.where(1), result(bot.body(comment))) == (end, "SUCCESS" if files else "FAILURE")


def test_the_job_managers_jobs_are_taken_over(rig, bot):
    comments = {native_id: bot.announce(native_id) for native_id in range(101, 106)}
    for native_id in (101, 102, 103, 104):
        bot.link(native_id)
        bot.leave(GOOD, native_id)
    for status in ("released", "running"):
        bot.github.comments[comments[101]]["body"] += f"\r\n|Mar 01|{status}|said before|"
    bot.queue(101, State="RUNNING", NodeList="n1", StartTime=rig.slurm["now"])
    rig.slurm.account("TIMEOUT", 102, WorkDir=str(bot.folder(102)))
    rig.slurm.account("FAILED", 103, WorkDir="/another/job/with/that/id")
    bot.queue(105, State="COMPLETED")
    bot.link(105, "finished")

    rig.slurm.fail("sacct", "sacct: error: no connection")
    bot.work()
    assert [job.native_id for job in rig.api.list()] == ["101"]
    assert "no connection" in bot.error()
    rig.slurm.clear_faults()
    bot.work()
    assert [job.state for job in rig.api.list()] == ["running", "failed", "finished", "finished"]
    assert statuses(bot.body(comments[101])) == ["released", "running"]
    assert [result(bot.body(comments[it])) for it in (102, 104)] == ["FAILURE", "SUCCESS"]
    assert [link.name for link in (bot.ids / "submitted").iterdir()] == ["101"]

    bot.link(106)
    bot.work()
    assert "submitted/106 leads to no metadata" in bot.error()


def test_under_another_account_a_running_build_is_not_given_up(rig, bot):
    comment = bot.submit(State="RUNNING", NodeList="n1", StartTime=rig.slurm["now"], UserID=4321)
    bot.link(101)
    bot.work()
    assert (rig.api.list(), statuses(bot.body(comment))) == ([], [])
    assert (bot.ids / "submitted/101").is_symlink()
    assert bot.error().endswith("run as the bot's user")


def test_the_comment_is_found_by_its_line_and_a_lost_reply_adds_no_row(rig, bot):
    bot.queue()
    write_metadata(bot.folder(), 101, fake.REPO, fake.PULL)
    bot.github.add(first_comment(101), "other-site[bot]")
    bot.github.add(first_comment(1010), fake.BOT)
    bot.work()
    assert "no comment of ours" in rig.why(1)
    bot.github.add(f"{first_comment(101)}\n\nA note below.", fake.BOT)
    bot.github.fail(DROP, times=1, only_if="PATCH", takes_effect=True)
    bot.work()
    bot.work()
    assert list(map(statuses, bot.github.bodies)) == [[], [], ["released"]]
    assert bot.github.bodies[-1].endswith("|\n\nA note below.")
    assert "failed" not in rig.why(1)


def test_a_deleted_comment_is_replaced_once(bot):
    del bot.github.comments[bot.submit()]
    bot.github.fail(DROP, times=1, only_if="POST /repos", takes_effect=True)
    bot.work()
    bot.work()
    assert statuses(*bot.github.bodies) == ["released"]


def test_an_outage_delays_the_comment_alone_and_the_folder_may_go(rig, bot):
    bot.github.fail(Answer(503))
    bot.build(GOOD)
    assert (bot.ids / "finished/101").is_symlink()
    bot.folder().rename(rig.site.folder / "trash")
    bot.github.clear_faults()
    bot.work()
    assert result(*bot.github.bodies) == "SUCCESS"


def test_two_sources_cannot_share_the_links(rig, bot):
    source = {"kind": "eessi", "cluster": "hpc", "reporter": "pr", "job_ids_dir": bot.ids}
    with pytest.raises(InputError, match=r"sources\.two: sources\.one keeps .*/ids"):
        rig.reconfigure(sources={"one": source, "two": source})


class TestAppCfg:
    @pytest.fixture
    def load(self, site):
        def load(text, cluster=None, **source):
            path = site.write("app.cfg", text)
            bot = {"kind": "eessi", "cluster": "hpc", "app_cfg": path} | source
            hpc = {"scheduler": "slurm", **(cluster or {})}
            site.configure(settings={"sources": {"bot": bot}}, hpc=hpc)
            found = Components(config.load(site.config)).checked()
            return found.clusters["hpc"].settings, found.sources["bot"].settings

        return load

    def test_its_credentials_are_used(self, site, load, rig):
        site.write("key.pem", fake.private_key())
        with FakeGitHub(utc_now) as github:
            load(APP_CFG, {"commands": rig.slurm.commands}, api_url=github.url)
            found = {it.check: it for it in doctor.run_checks(site.config)}
        assert found["reporter bot/comment"].detail.endswith(fake.BOT)
        assert found["source bot"].status == found["reporter bot/links"].status == "ok"

    def test_it_fills_in_what_the_settings_leave_out(self, load):
        text = f"{APP_CFG}poll_interval = -1\npoll_command = /s/squeue\nscontrol_command = /s/sc\n"
        windows = "\ufeff" + text.replace("\n", "\r\n")
        cluster, source = load(windows, {"commands": {"scontrol": "own"}}, poll_interval="5s")
        assert (cluster.commands.squeue, cluster.commands.scontrol) == (("/s/squeue",), ("own",))
        assert cluster.poll_interval == timedelta(seconds=60)
        assert source.poll_interval == timedelta(seconds=5)

    @pytest.mark.parametrize(
        ("poll", "program", "argv"),
        [
            ("squeue -M gpu", "scontrol", ("scontrol", "--clusters=gpu")),
            ("squeue --clusters=gpu", "sacct", ("sacct", "--clusters=gpu")),
            ("$S/squeue", "squeue", ("/bin/sh", "-c", '$S/squeue "$@"', "squeue")),
        ],
    )
    def test_its_commands(self, load, poll, program, argv):
        control = "scontrol_command = scontrol --clusters=%%(cluster)s"
        cluster, _ = load(f"{APP_CFG}poll_command = {poll}\n{control}")
        assert getattr(cluster.commands, program) == argv

    def test_fields_that_would_fill_the_memory_are_refused(self, load):
        steps = "".join(f"a{n} = {f'%(a{n + 1})s' * 30}\n" for n in range(8))
        with pytest.raises(InputError, match="poll_command is too long once its fields are"):
            load(f"{APP_CFG}poll_command = %(a0)s\n{steps}a8 = {'x' * 10_000}")

    def test_only_scontrol_is_unescaped_twice(self, load):
        cluster, _ = load(f"{APP_CFG}poll_command = q %%%%a\nscontrol_command = c %%%%a %%b")
        assert cluster.commands.squeue == ("q", "%%a")
        assert cluster.commands.scontrol == ("c", "%a", "%b")

    def test_a_variable_is_expanded_unless_the_bot_took_it_literally(self, site, load, monkeypatch):
        monkeypatch.setenv("BASE", "/base")
        text = APP_CFG.replace("= ids", "= $BASE/ids")
        assert load(text)[1].job_ids_dir == "/base/ids"
        (site.folder / "$BASE/ids").mkdir(parents=True)
        assert load(text)[1].job_ids_dir == f"{site.folder}/$BASE/ids"

    @pytest.mark.parametrize(
        ("more", "message"),
        [
            ("poll_interval = 1m", r"\[job_manager] poll_interval: '1m' is not a number"),
            ("poll_command = squeue -M all", "it asks several clusters"),
            ("scontrol_command = s %%(partiton)s", "did you mean 'partition'"),
            ("scontrol_command = s %%(jobid)d", r"write the placeholder as %%\(jobid\)s"),
            ("scontrol_command = s '%%(jobid)s", "is a quote not closed"),
            ("poll_command = s %%(cluster)s", "only scontrol_command can have placeholders"),
            ("scontrol_command = s %(cluster)s", "write each % as %%"),
            ("job_ids_dir = again", "line 8: job_ids_dir is there twice"),
            ("a stray line", "line 8: it is not NAME = VALUE"),
            ("[buildenv]\njob_handover_protocol = hold", "did you mean 'hold_release'"),
            ("[running_job_comments]\nrunning_job = {id}", "no field {id}; it can have {job_id}"),
            ("[new_job_comments]\nawaits_lauch = {oops", "awaits_lauch: expected '}'"),
            ("[finished_job_comments]\nsuccess = {tarball_size:d}", "success: Unknown format"),
            ("[running_job_comments]\nrunning_job = {job_id:999999999999}", "must be below 1000"),
        ],
    )
    def test_a_fault_is_named_at_the_start(self, load, more, message):
        with pytest.raises(InputError, match=message):
            load(APP_CFG + more)

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"reporter": "pr"}, "no `github` reporter is 'pr'"),
            ({"only_jobs": [12, "x"]}, "'x' is not the id of a Slurm job"),
            ({"app_cfg": "/nowhere/app.cfg"}, "cannot read /nowhere/app.cfg"),
        ],
    )
    def test_so_is_one_in_the_settings(self, load, settings, message):
        with pytest.raises(InputError, match=message):
            load(APP_CFG, **settings)
