"""The tracker's own files, and those that its settings name, never make it wait for ever."""

import os
from datetime import timedelta
from pathlib import Path

import pytest

from tests.support import file_faults
from tracker import config
from tracker.core.errors import InputError, TrackerError
from tracker.daemon import pid_files
from tracker.reconfigure import last_good
from tracker.reporters.clustercockpit.settings import CockpitSettings
from tracker.sources.htcondor_log import files as log_files
from tracker.system import credentials, file_processes, files, log


@pytest.mark.parametrize("fault", file_faults.UNREADABLE)
def test_an_unreadable_secret_is_named(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(file_processes, "FILE_TIMEOUT", timedelta(seconds=0.2))
    with (
        fault(file := tmp_path / "token"),
        pytest.raises(InputError, match="cannot read the token"),
    ):
        credentials.read("token", None, str(file))


def test_a_look_at_a_path_fails_only_if_it_gets_no_answer(tmp_path, monkeypatch):
    with file_faults.link_loop(path := tmp_path / "log"):
        file_processes.require_answer(path)
    monkeypatch.setattr(file_processes.FileProcesses, "_ask", lambda *_: {})
    with pytest.raises(TimeoutError, match="gave no answer"), log_files.opened(path):
        pass


def test_an_unreadable_table_of_accelerators_is_named(tmp_path):
    given = {"kind": "clustercockpit", "url": "http://localhost", "token_env": "TOKEN"}
    file = tmp_path / "gpus.json"
    settings = CockpitSettings(**given, clusters={"hpc": "hpc"}, accelerators_path=str(file))
    with file_faults.pipe(file), pytest.raises(InputError, match="Not a regular file"):
        settings.all_accelerators()


@pytest.mark.parametrize("fault", file_faults.UNREADABLE)
def test_unreadable_settings_are_named(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(files, "_WRITER_MILLISECONDS", 0)
    with fault(file := tmp_path / "t.toml"), pytest.raises(InputError, match="cannot read the set"):
        config.load(file)


def test_settings_may_come_through_a_pipe_that_is_written_to():
    reader, writer = os.pipe()
    with os.fdopen(reader):
        with os.fdopen(writer, "w") as file:
            file.write("max_hooks = 3")
        assert files.read_file_or_pipe(Path(f"/dev/fd/{reader}"), 100) == b"max_hooks = 3"


def test_a_log_that_nothing_reads_is_refused(tmp_path):
    with file_faults.pipe(tmp_path / "log"), pytest.raises(TrackerError, match="cannot write the"):
        log.to_file(tmp_path / "log")


def test_a_record_that_is_a_pipe_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    origin, records = config.SettingsFile.find(tmp_path / "t.toml"), config.records_directory()
    with (
        file_faults.pipe(records / "daemons/x"),
        file_faults.pipe(records / "settings" / origin.key),
    ):
        assert (pid_files.find(origin, None), last_good.recall(origin)) == ([], None)
