"""This program imitates `gitlab-runner run-single` with the shell executor.

It has the real one's flags, log lines, signals and exit statuses, and asks for jobs more often. It
refuses whatever else it is given. Its first argument is the version that it claims to have.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

LEVELS = ["debug", "info", "warning", "error", "fatal"]
SYSTEM_ID = "s_0123456789ab"

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("claimed_version")
parser.add_argument("--version", action="store_true")
parser.add_argument("--log-format", default=os.environ.get("LOG_FORMAT", "runner"))
parser.add_argument("--log-level", default=os.environ.get("LOG_LEVEL", "info"))
run_single = parser.add_subparsers().add_parser("run-single", allow_abbrev=False)
run_single.add_argument("-c", "--config", required=True)
run_single.add_argument("-r", "--runner", required=True)
run_single.add_argument("--max-builds", type=int, default=0)
run_single.add_argument("--wait-timeout", type=int, default=0)
given = parser.parse_args()
signals = []


def log(level, message, **fields):
    def quoted(value):
        return value if re.fullmatch(r"[\w./@^+-]*", value) else json.dumps(value)

    if LEVELS.index(level) < LEVELS.index(given.log_level):
        return
    if given.log_format == "text":
        first = {"time": time.strftime("%Y-%m-%dT%H:%M:%SZ"), "level": level, "msg": message}
        line = " ".join(
            f"{k}={quoted(str(v))}" for k, v in [*first.items(), *sorted(fields.items())]
        )
    else:
        line = f"{message:50}\x1b[0;m " + "".join(f" {k}\x1b[0;m={v}" for k, v in fields.items())
    print(line, file=sys.stderr, flush=True)


def call(method, path, **body):
    url, headers = f"{runner['url']}/api/v4/{path}", {"Content-Type": "application/json"}
    request = Request(url, json.dumps(body).encode(), headers, method=method)
    try:
        reply = build_opener(ProxyHandler({})).open(request)
    except HTTPError as error:
        reply = error
    except OSError:
        return None, {}, None
    return reply.status, reply.headers, json.loads(reply.read() or "null")


def is_aborted():
    return bool(set(signals) - {signal.SIGQUIT})


def sleep(seconds):
    """As in the real runner, SIGQUIT does not end a pause."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not is_aborted():
        time.sleep(0.05)


def update(job, state, **more):
    """Tell the server a job's state, and return whether the job is to go on."""
    status, _, _ = call("PUT", f"jobs/{job['id']}", token=job["token"], state=state, **more)
    return status != 403


def build(job):
    """Run a job, and return whether it counts against `--max-builds`."""
    if not update(job, "running"):
        return False
    Path("builds").mkdir(exist_ok=True)
    script = "\n".join(job["steps"][0]["script"])
    shell = subprocess.Popen(["bash", "-ec", script], cwd="builds", process_group=0, **QUIET)
    while shell.poll() is None:
        if is_aborted() or not update(job, "running"):
            os.killpg(shell.pid, signal.SIGTERM)
            update(job, "failed", failure_reason="runner_system_failure")
            return True
        sleep(0.2)
    failure = {"failure_reason": "script_failure", "exit_code": shell.returncode}
    update(job, "failed", **failure) if shell.returncode else update(job, "success")
    return True


def take_a_job():
    status, _, job = call("POST", "jobs/request", token=runner["token"], system_id=SYSTEM_ID)
    fields = {"correlation_id": "01K", "runner": runner["token"][5:13]}
    if status == 201:
        url = re.sub(r"//.*@", "//", job["git_info"]["repo_url"])
        log("info", "Checking for jobs... received", job=job["id"], repo_url=url, **fields)
        return build(job)
    if status in (None, 403):
        why, words = ("forbidden", "403 Forbidden") if status else ("client error", "no connection")
        log("error", f"Checking for jobs... {why}", status=words, **fields)
        log("info", "Runner is not healthy!")
    elif status != 204:
        log("warning", "Checking for jobs... failed", status=status, **fields)
    sleep(300 if status in (None, 403) else 0.2)
    return False


QUIET = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
if given.log_level not in LEVELS:
    sys.exit("FATAL: Error while setting up logging configuration")
if given.version:
    print(
        f"Version:      {given.claimed_version}\nGit revision: 0123abcd\nOS/Arch:      linux/amd64"
    )
    sys.exit()
if tuple(map(int, given.claimed_version.split(".")[:2])) < (17, 1):
    sys.exit("Incorrect Usage: flag provided but not defined: -config")

config = Path(given.config)
(runner,) = (
    it for it in tomllib.loads(config.read_text())["runners"] if it["name"] == given.runner
)
assert runner.keys() <= {"name", "url", "token", "executor", "shell", "builds_dir", "cache_dir"}
assert (runner["executor"], config.stat().st_mode & 0o077) == ("shell", 0)
config.with_name(".runner_system_id").write_text(SYSTEM_ID)
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT):
    signal.signal(number, lambda number, _: signals.append(number))
log("info", f"Starting runner for {runner['url']} with token {runner['token'][5:13]} ...")
builds, since = 0, time.monotonic()
while not signals:
    builds += take_a_job()
    if 0 < given.max_builds <= builds:
        log("info", "This runner has processed its build limit, so now exiting")
        break
    if 0 < given.wait_timeout < int(time.monotonic() - since):
        seconds = given.wait_timeout
        log("info", f"This runner has not received a job in {seconds} seconds, so now exiting")
        break
if is_aborted():
    log("warning", "Requested exit: terminated")
