"""This program imitates LSF 10.1's commands, with their messages, statuses and quirks.

    fake_lsf.py STATE_FILE COMMAND [ARG...]

The cluster's state is a JSON file. Jobs really run, and a minute of their time limit is a second.
"""

import fcntl
import json
import os
import pwd
import re
import signal
import sys
import time
from contextlib import contextmanager, suppress

USER = pwd.getpwuid(os.getuid()).pw_name
NEW_CLUSTER = {
    "jobs": {},  # A task's key is like 7[1].
    "calls": [],
    "next_id": 101,
    "up": True,
    "scheduling": True,
    "keeps_ended": True,  # If this is false, CLEAN_PERIOD has passed for every ended job.
    "event_log": True,
    "time_format": "%b %e %H:%M",
    "max_pending": None,
    "max_array_size": 1000,
    "timeouts": 0,  # This many tries of bsub arrive, but get no answer.
    "ignores_ntries": False,  # A site's script around bsub may reset LSB_NTRIES.
    "requeue_on": None,  # This is the queue's REQUEUE_EXIT_VALUES.
    "starts_before_bstop": False,
}
SWITCHES = {"-H", "-r", "-rn", "-x", "-B", "-N"}
VALUES = {"-J", "-Jd", "-q", "-P", "-o", "-oo", "-e", "-eo", "-i", "-n", "-R", "-M", "-W", "-gpu"}
VALUES |= {"-b", "-w", "-cwd", "-G", "-u"}
FIELDS = """jobid jobindex user stat job_name job_description pend_reason queue proj_name exec_host
nalloc_slot runtimelimit submit_time start_time finish_time exit_code exit_reason run_time cpu_used
max_mem sub_cwd exec_cwd output_file""".split()  # noqa: SIM905
REASONS = {
    "OWNER": "TERM_OWNER: job killed by owner",
    "RUNLIMIT": "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
}
ENDED = ("DONE", "EXIT")
TERMINATE_INTERVAL = 0.5


class RefusedError(Exception):
    pass


@contextmanager
def editing(path):
    with open(path, "r+") as file:  # noqa: PTH123 (pathlib is slow to import)
        fcntl.flock(file, fcntl.LOCK_EX)
        cluster = json.load(file)
        yield cluster
        file.seek(0)
        file.write(json.dumps(cluster))
        file.truncate()


def complain(text):
    print(text, file=sys.stderr)


def note(job, event):
    job["events"].append([time.time(), event])


def read_flags(words, switches, values):
    """Return the values of each flag, and the words that follow the flags."""
    flags, words = {}, list(words)
    while words and words[0].startswith("-"):
        flag = words.pop(0)
        if flag not in switches and not (flag in values and words):
            raise RefusedError(f"{flag}: illegal option")
        flags.setdefault(flag, []).append(None if flag in switches else words.pop(0))
    return flags, words


def expand(indices):
    spans = (re.fullmatch(r"(\d+)(?:-(\d+)(?::(\d+))?)?", it) for it in indices.split(","))
    return [i for s in spans for i in range(int(s[1]), int(s[2] or s[1]) + 1, int(s[3] or 1))]


def check(cluster, flags, requests):
    if flags.get("-q", "normal") not in ("normal", "long"):
        raise RefusedError(f"{flags['-q']}: No such queue")
    for flag, form in {"-W": r"(\d+:)?\d+", "-n": r"[1-9]\d*", "-M": r"\d+([KMGT]B?)?"}.items():
        if not re.fullmatch(form, flags.get(flag, "1")):
            raise RefusedError(f"Bad argument for option {flag}")
    for section in ("span", "rusage"):
        if " ".join(requests).count(f"{section}[") > 1:
            raise RefusedError(f'Error near "{section}": duplicate section')
    if sum(job["stat"] not in ENDED for job in cluster["jobs"].values()) == cluster["max_pending"]:
        raise RefusedError(f"User <{USER}>: Pending job threshold reached")


def indices_in(cluster, name):
    """Return a job's plain name, the indices of its array or else a 0, and its limit."""
    array = re.fullmatch(r"([^][]*)(?:\[([\d,:-]{1,255})\](?:%(\d+))?)?", name)
    if not array:
        raise RefusedError("Bad job name")
    indices = expand(array[2] or "0")
    if max(indices) > cluster["max_array_size"]:
        raise RefusedError("Job array index too large")
    return array[1], [0] if 0 in indices else indices, int(array[3] or 0)


def bsub(cluster, arguments):
    given, command = read_flags(arguments, SWITCHES, VALUES)
    script = " ".join(command) or sys.stdin.read()
    lines = [] if command else re.findall(r"^#BSUB (.*)", script, re.MULTILINE)
    given = read_flags(" ".join(lines).split(), SWITCHES, VALUES)[0] | given
    flags = {flag: values[-1] for flag, values in given.items()}
    check(cluster, flags, given.get("-R", []))
    name, indices, limit = indices_in(cluster, flags.get("-J", "NONAME"))
    while True:
        number, cluster["next_id"] = cluster["next_id"], cluster["next_id"] + 1
        for index in indices:
            job = new_job(number, index, name, flags) | {"script": script, "limit": limit}
            job["last_index"] = indices[-1]
            cluster["jobs"][f"{number}[{index}]" if index else str(number)] = job
        if not cluster["timeouts"]:
            break
        cluster["timeouts"] -= 1
        if os.environ.get("LSB_NTRIES") == "1" and not cluster["ignores_ntries"]:
            raise RefusedError("Failed in an LSF library call: Communication time out")
        complain("LSF is processing your request. Please wait ...")
    if "BSUB_QUIET" not in os.environ:
        print("Your project has 90% of its hours left.")
        default = "" if "-q" in flags else "default "
        print(f"Job <{number}> is submitted to {default}queue <{job['queue']}>.")


def new_job(number, index, name, flags):
    hours, _, minutes = flags.get("-W", "").rpartition(":")
    job = {
        "jobid": number,
        "jobindex": str(index),
        "user": USER,
        "job_name": f"{name}[{index}]" if index else name,
        "job_description": flags.get("-Jd"),
        "queue": flags.get("-q") or os.environ.get("LSB_DEFAULTQUEUE", "normal"),
        "proj_name": flags.get("-P", "default"),
        "runtimelimit": minutes and f"{int(hours or 0) * 60 + int(minutes)}.0/node1",
        "submit_time": time.time(),
        "sub_cwd": os.getcwd(),  # noqa: PTH109
        "output_file": flags.get("-o") or flags.get("-oo"),
        "flags": flags,
        "environment": dict(os.environ),
        "events": [],
    }
    suspend(job, "the user") if "-H" in flags else enqueue(job)
    where = "to Queue <{queue}>, CWD <{sub_cwd}>" + ", Output File <{output_file}>" * (
        "-o" in flags
    )
    note(job, f"Submitted from host <login1>, {where.format(**job)}")
    return job


def enqueue(job):
    reasons = {
        "-b": "Job has a specified start time;",
        "-w": "Dependency condition invalid or never satisfied;",
    }
    why = next((text for flag, text in reasons.items() if flag in job["flags"]), None)
    job.update(stat="PEND", pend_reason=why, start_time=None, finish_time=None, exit_code=None)


def suspend(job, who):
    job.update(stat="PSUSP", pend_reason=f"Job was suspended by {who} while pending;")


def find(cluster, target, *, in_memory=True):
    """Return the keys of the jobs that an argument such as `7` or `7[1-3]` names."""
    match = re.fullmatch(r"(\d+)(?:\[([\d,:-]+)\])?", target)
    if not match:
        raise RefusedError(f"{target}: Illegal job ID")
    assert int(match[1]), "the id 0 means every job, so the tracker must never pass it"
    indices = match[2] and expand(match[2])
    return [
        key
        for key, job in cluster["jobs"].items()
        if job["jobid"] == int(match[1]) and (not indices or int(job["jobindex"]) in indices)
        if not in_memory or cluster["keeps_ended"] or job["stat"] not in ENDED
    ]


def bjobs(cluster, arguments):
    flags, targets = read_flags(arguments, {"-a", "-json"}, {"-o", "-u"})
    fields, user = flags["-o"][-1].split(), flags.get("-u", [USER])[-1]
    for unknown in set(fields) - set(FIELDS):
        raise RefusedError(f"<{unknown}> in the format string is not a valid field name")

    def row(job):
        times = (name for name in ("submit_time", "start_time", "finish_time") if job.get(name))
        form = cluster["time_format"]
        shown = job | {name: time.strftime(form, time.localtime(job[name])) for name in times}
        return {field.upper(): str(shown.get(field) or "") for field in fields}

    rows = []
    for target in targets:
        found = [row(cluster["jobs"][key]) for key in find(cluster, target)]
        rows += found or [{"JOBID": target, "ERROR": f"Job <{target}> is not found"}]
    if not targets:
        live = (job for job in cluster["jobs"].values() if job["stat"] not in ENDED)
        rows = [row(job) for job in live if user in ("all", job["user"])]
    if not rows:
        complain("No unfinished job found")
        return 255
    print(json.dumps({"COMMAND": "bjobs", "JOBS": len(rows), "RECORDS": rows}, indent=2))
    return 255 if all("ERROR" in it for it in rows) else 0


def bhist(cluster, arguments):
    _, targets = read_flags(arguments, {"-a", "-l"}, {"-n"})
    if not cluster["event_log"]:
        raise RefusedError("/lsf/work/logdir/lsb.events: Permission denied")
    keys = [key for target in targets for key in find(cluster, target, in_memory=False)]
    print(f"{'-' * 78}\n".join(story(key, cluster["jobs"][key]) for key in keys), end="")
    if not keys:
        print("No matching job found")
    return 0 if keys else 255


def story(key, job):
    heading = f"Job <{key}>, Job Name <{job['job_name']}>, User <{job['user']}>, Project <default>"
    heading += f", Command <{job['script'].strip().replace(chr(10), ';')}>"
    heading += f", Job Description <{job['job_description']}>" if job["job_description"] else ""
    events = (f"{time.ctime(at)[:-5]}: {text};" for at, text in job["events"])
    lines = [[it[:79], *re.findall(".{1,58}", it[79:])] for it in (heading, *events)]
    text = "".join(f"\n{' ' * 21}".join(parts) + "\n" for parts in lines)
    memory = (
        f"MEMORY USAGE:\nMAX MEM: {job['max_mem']};  AVG MEM: 1 Mbytes\n"
        if "max_mem" in job
        else ""
    )
    return (
        f"\n{text}\n{memory}\n"
        f"Summary of time in seconds spent in various states by  {time.ctime()}\n"
        "  PEND     PSUSP    RUN      USUSP    SSUSP    UNKWN    TOTAL\n"
        f"  0        0        {job.get('run_time', '0').split()[0]:9}0        0        0        1\n"
    )


def for_each(act, doing):
    def run(cluster, targets):
        status = 0
        for target in targets:
            for key in find(cluster, target) or [target]:
                job = cluster["jobs"].get(key)
                try:
                    if job is None:
                        raise RefusedError("No matching job found")
                    if job["stat"] in ENDED:
                        raise RefusedError("Job has already finished")
                    if job["user"] != USER:
                        raise RefusedError("User permission denied")
                    act(cluster, job)
                    print(f"Job <{key}> is being {doing}")
                except RefusedError as error:
                    complain(f"Job <{key}>: {error}")
                    status = 255
        return status

    return run


def stop(cluster, job):
    if job["stat"] == "RUN" or cluster["starts_before_bstop"]:
        job["stat"] = "USUSP"
    else:
        suspend(job, "the user")


def resume(_, job):
    if "admin" in (job["pend_reason"] or ""):
        raise RefusedError("User permission denied")
    if job["stat"] == "PSUSP":
        enqueue(job)
    elif job["stat"] == "USUSP":
        job["stat"] = "RUN"


def kill(_, job):
    if job.get("is_executing"):
        job["killed_for"] = "OWNER"
    else:
        end(job, None, "OWNER")


def end(job, code, why):
    job.update(stat="EXIT" if code or why else "DONE", finish_time=time.time(), exit_code=code)
    job.update(exit_reason=REASONS.get(why), pend_reason=None)
    used = f"The CPU time used is {job.get('cpu_used', '0.0').split()[0]} seconds"
    if job["stat"] == "DONE":
        note(job, f"Done successfully. {used}")
    else:
        note(job, f"Exited with exit code {code}. {used}" if code else "Exited")
        note(job, f"Completed <exit>; {REASONS[why]}" if why else "Completed <exit>")


def schedule(cluster, path):
    jobs = cluster["jobs"]
    for key, job in jobs.items() if cluster["scheduling"] else ():
        running = sum(it["stat"] == "RUN" for it in jobs.values() if it["jobid"] == job["jobid"])
        if job["stat"] == "PEND" and not job["pend_reason"] and running != (job["limit"] or -1):
            slots = int(job["flags"].get("-n", 1))
            job.update(stat="RUN", start_time=time.time(), is_executing=True, nalloc_slot=slots)
            job.update(exec_host=":".join(["node1"] * slots), exec_cwd=job["sub_cwd"])
            note(job, f"Dispatched {slots} Task(s) on Host(s) <node1>, Allocated {slots} Slot(s)")
            note(job, "Starting (Pid 4242)")
            quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1, 2)]
            argv = [sys.executable, "-IS", __file__, path, "sbatchd", key]
            os.posix_spawn(sys.executable, argv, {}, file_actions=quiet, setsid=True)


def launch(job, copy):
    """Start a job as LSF does, under a shell that stays its parent, and return that one's pid."""
    with open(copy, "w") as file:  # noqa: PTH123
        file.write(job["script"])
        os.fchmod(file.fileno(), 0o700)
    own = {"JOBID": job["jobid"], "JOBINDEX": job["jobindex"], "JOBNAME": job["job_name"]}
    own |= {"JOBINDEX_END": job["last_index"], "QUEUE": job["queue"], "HOSTS": "node1"}
    variables = job["environment"] | {f"LSB_{name}": str(value) for name, value in own.items()}
    os.chdir(job["sub_cwd"])
    output = (job["output_file"] or os.devnull).replace("%J", str(job["jobid"]))
    opening = os.POSIX_SPAWN_OPEN, 1, output, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600
    return os.posix_spawn(
        "/bin/bash",
        ["bash", "-pc", 'trap : INT TERM USR2; "$0"; exit', copy],
        variables | {"LS_SUBCWD": job["sub_cwd"]},
        file_actions=[opening, (os.POSIX_SPAWN_DUP2, 1, 2)],
        setsid=True,
        setsigdef=[signal.SIGINT, signal.SIGPIPE],
    )


def sbatchd(path, key):
    """Supervise one run of a job until it ends."""
    with editing(path) as cluster:
        job = cluster["jobs"][key]
    pid, began = launch(job, f"{path}.{key}.shell"), time.monotonic()
    limit = float((job["runtimelimit"] or "inf").partition("/")[0])
    why, signals, next_signal = None, [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], 0
    while not (ended := os.wait4(pid, os.WNOHANG))[0]:
        time.sleep(0.1)
        if not why:
            with editing(path) as cluster:
                why = cluster["jobs"][key].get("killed_for")
            if not why and time.monotonic() - began > limit:
                why, signals = "RUNLIMIT", [signal.SIGUSR2, *signals]
        if why and signals and time.monotonic() > next_signal:
            os.killpg(pid, signals.pop(0))
            next_signal = time.monotonic() + TERMINATE_INTERVAL
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    code, usage = os.waitstatus_to_exitcode(ended[1]), ended[2]
    with editing(path) as cluster:
        job = cluster["jobs"][key]
        job.update(is_executing=False, run_time=f"{round(time.monotonic() - began)} second(s)")
        job.update(cpu_used=f"{usage.ru_utime + usage.ru_stime:.1f} second(s)")
        job.update(max_mem=f"{usage.ru_maxrss // 1024} Mbytes")
        if code == cluster["requeue_on"] and not why:
            note(job, "Pending: Job has been requeued")
            enqueue(job)
        else:
            end(job, code if code >= 0 else 128 - code, why)
        schedule(cluster, path)


COMMANDS = {
    "bsub": bsub,
    "bjobs": bjobs,
    "bhist": bhist,
    "bstop": for_each(stop, "stopped"),
    "bresume": for_each(resume, "resumed"),
    "bkill": for_each(kill, "terminated"),
}


def answer(cluster, command, arguments):
    cluster["calls"].append([command, *arguments])
    try:
        if not cluster["up"] and command != "bhist":
            assert "LSB_NTRIES" in os.environ, "the command would wait until LSF is back"
            raise RefusedError("LSF is down. Please wait ...\nConnection refused by server")
        return COMMANDS[command](cluster, arguments)
    except RefusedError as error:
        complain(f"{error}. Job not submitted." if command == "bsub" else error)
        return 255


def main(path, command, *arguments):
    if command == "sbatchd":
        return sbatchd(path, *arguments)
    with editing(path) as cluster:
        status = answer(cluster, command, arguments)
        schedule(cluster, path)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
