"""This module points the tracker at the SSH sandbox, and undoes what a test has done to that."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from tracker.hosts.local import LocalHost
from tracker.hosts.ssh.host import SshHost
from tracker.hosts.ssh.session import Session
from tracker.hosts.ssh.settings import SshSettings

USER_ID = 61022


def settings(sandbox, **more):
    """Return the `ssh` table of a cluster on the sandbox's login node."""
    return {"host": "login", "config_file": sandbox.environment["SSH_SANDBOX_CONFIG"], **more}


def new_host(state_dir, table, command_timeout=60, file_timeout=10):
    timeouts = timedelta(seconds=command_timeout), timedelta(seconds=file_timeout)
    here = LocalHost(state_dir, *timeouts, {"PATH": os.environ["PATH"]})
    return SshHost("hpc", SshSettings(**table), here, *timeouts)


@contextmanager
def connected(state_dir, table, **timeouts):
    """Provide a host, and end its connection afterwards."""
    host = new_host(state_dir, table, **timeouts)
    try:
        yield host
    finally:
        host.close()
        host.master.close()


def round_trips(monkeypatch):
    """Return a list that gains the text of each request that this process sends."""
    sent, send = [], Session._send

    def recording(session, script, **options):
        sent.append(script)
        return send(session, script, **options)

    monkeypatch.setattr(Session, "_send", recording)
    return sent


def logged(sandbox, words):
    """Return how many lines of the server's log have these words."""
    return (sandbox.folder / "sshd.log").read_text().count(words)


@contextmanager
def shared_folder(sandbox):
    """Provide a directory of the remote user's that has the same path here and on the node."""
    folder = Path(tempfile.mkdtemp(dir=sandbox.folder))
    os.chown(folder, USER_ID, USER_ID)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def start_up_file(sandbox, name, text):
    """Give the remote user a file such as `.bashrc` inside the block."""
    path = sandbox.folder / "home" / name
    path.write_text(text)
    try:
        yield
    finally:
        path.unlink()
