import os
import signal
from datetime import timedelta

import pytest

from tests.support.site import eventually, is_alive
from tracker.system import shell


def run(script, timeout=60):
    return shell.Shell(timedelta(seconds=timeout)).run(["sh", "-c", script], env=os.environ)


def test_any_bytes_come_back_as_text_that_can_be_stored():
    result = run(r"printf 'a\377\0b'; echo oops >&2; exit 3")
    assert (result.status, result.stdout, result.complaint) == (3, "a\ufffd\ufffdb", "oops")


def test_a_command_that_hangs_is_killed_with_its_children(tmp_path):
    with pytest.raises(shell.CommandError, match="no answer within 1s"):
        run("sleep 600 & echo $! > pid; wait", timeout=1)
    eventually(lambda: not is_alive(int((tmp_path / "pid").read_text())))


def test_a_command_that_prints_without_end_is_cut_short(monkeypatch):
    monkeypatch.setattr(shell, "MAX_OUTPUT", 2**20)
    with pytest.raises(shell.CommandError, match="printed more than 1 MB"):
        run("yes")


def test_countless_lines_are_refused_and_a_flood_of_errors_is_cut(monkeypatch):
    monkeypatch.setattr(shell, "_MAX_LINES", 10)
    monkeypatch.setattr(shell, "_KEPT_ERROR_BYTES", 4)
    with pytest.raises(shell.CommandError, match="printed more than 10 lines"):
        run("seq 11")
    assert run("seq 11 >&2").stderr == "1\n2\n"


def test_a_process_left_behind_does_not_hold_up_the_answer():
    left_behind = int(run("sleep 600 & echo $!").stdout)
    assert is_alive(left_behind)
    os.kill(left_behind, signal.SIGKILL)


def test_a_missing_command_has_had_no_effect():
    with pytest.raises(shell.NotStartedError, match="no-such-command is not on PATH"):
        shell.Shell(timedelta(seconds=1)).run(["no-such-command"], env={})
