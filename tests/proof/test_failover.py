"""Several daemons on one PostgreSQL, of which one dies or freezes; and the server's restart."""

import signal
from contextlib import closing

import psycopg
import pytest

from tests.support import sandboxes
from tests.support.rig import FakeSlurm
from tests.support.site import eventually
from tests.support.world import Webhook
from tracker.store.database import Database, DatabaseError

UNTIL_TOLD = "echo ran >> runs; until [ -e go ]; do sleep 0.05; done"
TAKEOVER_SECONDS = 30


@pytest.fixture
def engine():
    return "postgres"


def start_daemon(site):
    daemon = site.start("run")
    assert "action=started" in daemon.stderr.readline()
    return daemon


def holders(site):
    with psycopg.connect(site.database["database"]) as connection:
        rows = connection.execute(
            "SELECT name, pid FROM tracker_leases WHERE name NOT LIKE 'daemon%'"
        )
        return dict(rows.fetchall())


@pytest.mark.real_exec
def test_a_standby_takes_over_every_lease_of_a_daemon_on_a_host_that_has_gone(site):
    slurm = FakeSlurm(site.folder)
    with Webhook() as webhook:
        more = {"reporters": {"hook": {"kind": "webhook", "url": webhook.url}}}
        more["sources"] = {"all": {"kind": "queue", "cluster": "hpc", "poll_interval": "0.2s"}}
        site.configure(settings=more, hpc={"scheduler": "slurm", "commands": slurm.commands})
        first, second = start_daemon(site), start_daemon(site)
        assert len(site.json("status")["daemons"]) == 2
        expected = {
            "cluster:hpc",
            "source:all",
            "reporter:hook",
            "duty:gates",
            "duty:reviews",
            "duty:transfers",
            "duty:usage",
        }
        assert holders(site) == dict.fromkeys(expected, first.pid)

        first.send_signal(signal.SIGSTOP)
        with psycopg.connect(site.database["database"]) as connection:  # Its death cannot be seen.
            connection.execute("UPDATE tracker_leases SET host = 'far' WHERE pid = %s", [first.pid])
        first.kill()
        eventually(lambda: holders(site) == dict.fromkeys(expected, second.pid), TAKEOVER_SECONDS)
        slurm.add(7)
        eventually(lambda: webhook.received)


def test_a_daemon_that_freezes_in_a_submission_and_wakes_causes_no_second_run(site):
    slurm = FakeSlurm(site.folder)
    # The first sbatch stops its caller, and reaches Slurm only when that is woken.
    freeze = "mkdir frozen && kill -STOP $PPID && until [ -e thaw ]; do sleep 0.05; done"
    sbatch = ["sh", "-c", f'{freeze}; exec "$@"', "sh", *slurm.commands["sbatch"]]
    commands = slurm.commands | {"sbatch": sbatch}
    site.configure(hpc={"scheduler": "slurm", "commands": commands, "poll_interval": "0.5s"})
    first, _ = start_daemon(site), start_daemon(site)
    job = site.api.submit(command="true")
    site.until_exists("frozen")
    job = site.until(job, "submitted", TAKEOVER_SECONDS + 10)
    history = site.api.history(job)

    site.write("thaw", "")
    first.send_signal(signal.SIGCONT)
    assert any("action=lease_lost" in line for line in first.stderr)

    def states():
        return [(j["JobArrayID"], j["State"], j["Reason"]) for j in slurm["queue"]]

    eventually(lambda: states()[1:] == [("102", "CANCELLED", "JobHeldUser")])
    assert states()[0] == (job.native_id, "PENDING", "Priority")
    *earlier, note = site.api.history(job)
    assert (earlier, note.event, "orphan submission 102" in note.detail) == (history, "note", True)


def test_a_daemon_that_wakes_sends_nothing_and_can_take_over_again(site):
    with Webhook() as webhook:
        hook = {"kind": "webhook", "url": webhook.url}
        site.configure(settings={"reporters": {"hook": hook}}, here={"scheduler": "local"})
        first, second = start_daemon(site), start_daemon(site)
        all_leases = holders(site).keys()
        first.send_signal(signal.SIGSTOP)
        eventually(lambda: holders(site) == dict.fromkeys(all_leases, second.pid), TAKEOVER_SECONDS)
        assert len(site.json("status")["daemons"]) == 2
        first.send_signal(signal.SIGCONT)
        site.until(site.api.submit(command="true"), "finished")
        eventually(lambda: len(webhook.received) >= 3)
        second.send_signal(signal.SIGTERM)
        eventually(lambda: holders(site) == dict.fromkeys(all_leases, first.pid), TAKEOVER_SECONDS)
        assert [body["event"] for body in webhook.received] == ["submit", "start", "finish"]


def test_a_write_that_freezes_in_the_middle_of_a_batch_is_ended_by_a_daemon(postgres_url, site):
    job = site.api.submit(command="true")

    def rows_that_never_end():
        yield from [[job.id]] * 5000  # More than the driver holds back.
        start_daemon(site)
        site.until(job, "finished", TAKEOVER_SECONDS)

    def freeze_in_a_batch():
        with closing(Database(postgres_url)) as frozen, frozen.write() as connection:
            raw = connection.connection.driver_connection
            raw.cursor().executemany(
                "UPDATE tracker_jobs SET name = 'x' WHERE id = %s", rows_that_never_end()
            )

    with pytest.raises((psycopg.Error, DatabaseError)):
        freeze_in_a_batch()
    assert (site.api.get(job).state, site.api.get(job).name) == ("finished", "true")


def test_a_write_that_stalls_is_ended_so_that_its_locks_are_free(postgres_url, site):
    site.api.submit(command="true")

    def freeze_in_a_write():
        with closing(Database(postgres_url)) as frozen, frozen.write() as connection:
            connection.exec_driver_sql("SELECT * FROM tracker_jobs FOR UPDATE")
            site.run("cancel", 1)
            connection.exec_driver_sql("UPDATE tracker_jobs SET state = 'submitted'")

    with pytest.raises(DatabaseError, match="idle-in-transaction"):
        freeze_in_a_write()
    assert site.end(1) == ("cancelled", "user", None)


def test_a_daemon_and_a_waiting_command_ride_out_a_restart_of_the_server(site):
    with sandboxes.started("postgres") as server:
        site.env["TRACKER_DATABASE"] = server.environment["POSTGRES_SANDBOX_URL"]
        daemon = start_daemon(site)
        waiting = site.start("submit", "--wait", "--", "sh", "-c", UNTIL_TOLD)
        assert waiting.stdout.readline() == "1\n"
        server.control("down")
        assert "database_failed" in waiting.stderr.readline()
        assert "cannot use the database" in site.run("list", status=1).stderr
        late, interrupted = site.start("wait", 1), site.start("wait", 1)
        assert all("database_failed" in it.stderr.readline() for it in (late, interrupted))
        interrupted.send_signal(signal.SIGINT)
        assert interrupted.wait(60) == 130
        site.write("go", "")
        server.control("up")
        assert (waiting.wait(60), late.wait(60)) == (0, 0)
        site.run("submit", "--timeout", "1m", "--", "true")
        assert daemon.poll() is None
        assert [d["pid"] for d in site.json("status")["daemons"]] == [daemon.pid]
        server.control("down")
        site.run("stop")
        assert daemon.wait() == 0
    assert (site.folder / "runs").read_text() == "ran\n"
