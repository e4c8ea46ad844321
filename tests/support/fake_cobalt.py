"""This program imitates the five commands of Cobalt 1.0, with their checks and their quirks.

    fake_cobalt.py STATE_FILE COMMAND [ARG...]

The state is a JSON file. Jobs really run.
"""

import fcntl
import json
import optparse
import os
import pwd
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

MINUTE = 1.0
"""A minute of a job's time limit lasts this many seconds."""
ME = pwd.getpwuid(os.getuid())
NEW = {
    "next_id": 98,
    "jobs": {},
    "queues": {
        "default": {"state": "running", "maxtime": 600},
        "unlimited": {"state": "running"},
        "stopped": {"state": "stopped", "maxtime": 600},
    },
    "down": False,
    "unwritten": None,  # While this is a list, the server's log lines wait in it.
    "loses_exit_codes": False,
}
QSUB_SWITCHES = "-h --held, --preemptable, --run_project"
QSUB_VALUES = (
    "-n --nodecount, --proccount, -t --time, -q --queue, -A --project, --cwd, --mode, --env, "
    "-O --outputprefix, -o --output, -e --error, -i --inputfile, --debuglog, --jobname, "
    "--dependencies, --attrs, -M --notify"
)


@contextmanager
def editing(file):
    with Path(file).open("r+") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        state = json.load(stream)
        yield state
        stream.seek(0)
        stream.truncate()
        json.dump(state, stream)


def stamp(seconds=None):
    return time.strftime("%a %b %d %H:%M:%S %Y %z (%Z)", time.localtime(seconds))


def append(path, *lines):
    with suppress(OSError), Path(path).open("a") as log:
        log.writelines(f"{line}\n" for line in lines)


def log_event(state, job, message):
    entry = job["log"], f"{stamp()} Info: {message}"
    if state["unwritten"] is not None:
        state["unwritten"].append(entry)
    elif Path(job["log"]).exists():
        append(*entry)


def state_of(job):
    if job["state"]:
        return job["state"]
    if job["user_hold"]:
        return "user_hold"
    if job["dependencies"]:
        return "dep_fail" if job["dep_fail"] else "dep_hold"
    return "admin_hold" if job["admin_hold"] else "queued"


def parse(arguments, switches="", values=""):
    parser = optparse.OptionParser(prog="client.py", add_help_option=False)
    parser.disable_interspersed_args()
    for spellings in filter(None, switches.split(",")):
        parser.add_option(*spellings.split(), action="store_true")
    for spellings in filter(None, values.split(",")):
        parser.add_option(*spellings.split())
    return parser.parse_args(list(arguments))


def fault(message):
    sys.exit(f"<Fault 1001: {message!r}>")


def minutes_of(text):
    units = {1: [1], 2: [60, 1], 3: [60, 1, 0], 4: [1440, 60, 1, 0]}
    try:
        parts = [int(part) for part in text.split(":")]
        return sum(part * unit for part, unit in zip(parts, units[len(parts)], strict=True))
    except (ValueError, KeyError):
        sys.exit(f"invalid time specification: illegal value '{text}' for minutes")


def directives_of(command):
    """Return the directives that directly follow the `#!` line, split at every space."""
    first, *lines = command.read_text(errors="replace").splitlines()
    words = []
    for line in lines:
        if not (first.startswith("#!") and line.startswith("#COBALT ")):
            break
        words += line.split()[1:]
    return words


def admit(state, name, minutes):
    if not (queue := state["queues"].get(name)):
        fault(f"trying to add job to non-existent queue '{name}'")
    if queue["state"] in ("draining", "dead"):
        fault(f"The '{name}' queue is {queue['state']}")
    if not minutes and "maxtime" not in queue:
        fault(f'No Max Walltime default or for queue "{name}" defined. Please contact system admin')
    if minutes > queue.get("maxtime", minutes):
        fault(f"Walltime greater than the '{name}' queue max walltime of 10:00:00\n")
    most = queue.get("maxqueued")
    if most and sum(job["queue"] == name for job in state["jobs"].values()) >= most:
        fault(f"The limit of {most} jobs per user in the '{name}' queue has been reached\n")


def qsub(state, arguments):
    given, (program, *args) = parse(arguments, QSUB_SWITCHES, QSUB_VALUES)
    command = Path(given.cwd or Path.cwd(), program.replace(" ", ""))
    if not command.is_file():
        sys.exit(f"command {command} not found, or is not a file")
    if not os.access(command, os.X_OK):
        sys.exit(f"command {command} is not executable")
    arguments = [*directives_of(command), *arguments]
    given, _ = parse(arguments, QSUB_SWITCHES, QSUB_VALUES)
    for name in ("time", "nodecount"):
        if getattr(given, name) is None:
            sys.exit(f"'{name}' not provided")
    if not 0 < int(given.nodecount) <= 1024:
        sys.exit("node count out of realistic range")
    queue, minutes = given.queue or "default", minutes_of(given.time)
    admit(state, queue, minutes)

    id_, cwd = str(state["next_id"]), given.cwd or str(Path.cwd())
    variables = re.split(r":(?=\w+=)", given.env) if given.env else []
    state["next_id"] += 1

    def path(chosen, suffix):
        return str(Path(cwd, chosen or f"{given.outputprefix or id_}.{suffix}"))

    state["jobs"][id_] = job = {
        "jobid": id_,
        "jobname": given.jobname or "N/A",
        "user": ME.pw_name,
        "queue": queue,
        "minutes": minutes,
        "command": str(command),
        "argv": args,
        "envs": dict(pair.split("=", 1) for pair in variables),
        "qsub": arguments,
        "outputdir": cwd,
        "input": str(Path(cwd, given.inputfile or os.devnull)),
        "output": path(given.output, "output"),
        "names_output": bool(given.output or given.outputprefix),
        "error": path(given.error, "error"),
        "log": path(given.debuglog, "cobaltlog"),
        "submitted": time.time(),
        "started": None,
        "state": None,
        "user_hold": bool(given.held),
        "admin_hold": False,
        "preemptable": bool(given.preemptable),
        "dependencies": given.dependencies.split(":") if given.dependencies else [],
        "dep_fail": False,
    }
    submitted = f"{stamp()} submitted with cwd set to: {cwd}"
    append(job["log"], f"Jobid: {id_}", f"qsub {' '.join(arguments)}", submitted)
    print(id_)


def fields_of(job, width):
    return {
        **{name: job[name] for name in ("jobname", "user", "queue", "command", "outputdir")},
        "jobid": job["jobid"].rjust(width),
        "state": state_of(job),
        "walltime": "{:02}:{:02}:00".format(*divmod(job["minutes"], 60)),
        "submittime": stamp(job["submitted"]),
        "starttime": stamp(job["started"]) if job["started"] else "N/A",
        "location": "nid00007" if job["started"] else "None",
        "outputpath": job["output"] if job["started"] or job["names_output"] else "None",
        "args": " ".join(job["argv"]),
        "envs": " ".join(f"{name}={value}" for name, value in job["envs"].items()),
    }


def qstat(state, arguments):
    given, ids = parse(arguments, "-l --long", "--header, -u --user")
    usual = os.environ.get("QSTAT_HEADER", "JobID:User:WallTime:Nodes:State:Location")
    header = (given.header or usual).split(":")
    jobs = [job for job in state["jobs"].values() if given.user in (None, job["user"])]
    jobs = [job for job in jobs if job["jobid"] in ids or not ids]
    if ids and not jobs:
        sys.exit(1)
    width = max((len(job["jobid"]) for job in jobs), default=0)
    rows = [[fields_of(job, width).get(name.lower(), "-") for name in header] for job in jobs]
    # Cobalt runs under `python2 -E`, which writes only ASCII to a pipe.
    sys.stdout.reconfigure(encoding="ascii", errors="strict")
    if not given.long:
        return print_table(header, rows)
    for first, *rest in rows:
        print(f"{header[0]}: {first}")
        for name, value in zip(header[1:], rest, strict=True):
            print(f"    {name.ljust(max(map(len, header)) + 1)}: {value}")
        print()
    return None


def print_table(header, rows):
    widths = [max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)]
    top, *lines = ("".join(map(str.ljust, row, widths)) for row in (header, *rows))
    print(top, "=" * len(top), *lines, sep="\n")


def own_jobs(state, ids):
    for id_ in ids:
        if not id_.isdigit():
            sys.exit(f"jobid must be an integer: {id_}")
    jobs = state["jobs"]
    return {id_: jobs[id_] for id_ in ids if id_ in jobs and jobs[id_]["user"] == ME.pw_name}


def set_user_hold(state, ids, wanted):
    jobs, done, failed = own_jobs(state, ids), [], []
    for id_ in ids:
        if not (job := jobs.get(id_)):
            failed.append(f"job {id_} not found")
        elif job["started"] and not job["preemptable"]:
            failed.append(f"job {id_} is already active")
        elif job["user_hold"] == wanted:
            problem = "already in state" if wanted else "does not have a"
            failed.append(f"job {id_} {problem} 'user hold'")
        else:
            job["user_hold"] = wanted
            done.append(f"{id_} (pending)" if wanted and job["started"] else id_)
    if not jobs:
        print("   No jobs found.\nFailed to match any jobs", file=sys.stderr)
    verb, did = ("place", "Placed") if wanted else ("remove", "   Removed")
    for title, lines in ((f"   Failed to {verb}", failed), (did, done)):
        if lines:
            print(f"{title} user hold on jobs: ", *lines, sep="\n      ")


def qhold(state, ids):
    set_user_hold(state, ids, True)


def qrls(state, ids):
    set_user_hold(state, ids, False)


def qdel(state, ids):
    jobs = own_jobs(state, ids)
    for job in jobs.values():
        if not job["started"]:
            log_event(state, job, "user delete requested; removing job from the queue")
            remove(state, job, succeeded=False)
        elif job["state"] != "killing":
            log_event(state, job, f"user delete requested with signal SIGTERM by user {ME.pw_name}")
            job["state"] = "killing"
    if jobs:
        print("      Deleted Jobs")
        print_table(["JobID", "User"], [[id_, ME.pw_name] for id_ in jobs])


def remove(state, job, *, succeeded):
    del state["jobs"][job["jobid"]]
    for other in state["jobs"].values():
        if job["jobid"] in other["dependencies"] and succeeded:
            other["dependencies"].remove(job["jobid"])
        elif job["jobid"] in other["dependencies"]:
            other["dep_fail"] = True


def schedule(file, state):
    for id_, job in state["jobs"].items():
        if state_of(job) == "queued" and state["queues"][job["queue"]]["state"] == "running":
            job.update(state="starting", started=time.time())
            job["envs"]["COBALT_JOBID"] = id_
            job["minutes"] = job["minutes"] or state["queues"][job["queue"]]["maxtime"]
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            argv = [sys.executable, "-IS", __file__, file, "supervise", id_]
            subprocess.Popen(argv, start_new_session=True, **quiet)


def launch(job):
    """Start a job, with none of the submitter's environment."""
    variables = {
        "COBALT_PARTNAME": "7",
        **job["envs"],
        "COBALT_STARTTIME": str(int(job["started"])),
        "COBALT_ENDTIME": str(int(job["started"]) + 60 * job["minutes"]),
        "USER": ME.pw_name,
        "HOME": ME.pw_dir,
    }
    lines = ["", f"Command: '{job['command']}'", "", "Environment:"]
    lines += [f"{name}={value}" for name, value in variables.items()]
    lines += ["", f"Info: stdout sent to {job['output']}", ""]
    append(job["log"], *(f"{stamp()} {line}" for line in lines))
    with (
        Path(job["input"]).open() as stdin,
        Path(job["output"]).open("a") as stdout,
        Path(job["error"]).open("a") as stderr,
    ):
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        argv = [job["command"], *job["argv"]]
        return subprocess.Popen(
            argv, cwd=job["outputdir"], env=variables, start_new_session=True, **streams
        )


def supervise(file, id_):
    with editing(file) as state:
        job = state["jobs"][id_]
        try:
            process = launch(job)
        except OSError:
            log_event(state, job, "execution failure; initiating job cleanup and removal")
            remove(state, job, succeeded=False)
            return
        job["state"] = job["state"].replace("starting", "running")
    deadline, stopping = time.monotonic() + job["minutes"] * MINUTE, False
    while not stopping and not has_ended(process, within=0.1):
        with editing(file) as state:
            job = state["jobs"][id_]
            if job["state"] != "killing" and time.monotonic() > deadline:
                log_event(state, job, "maximum execution time exceeded; initiating job termination")
                job["state"] = "killing"
            stopping = job["state"] == "killing"
    for signal_ in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal_)
        has_ended(process, within=5 * MINUTE)
    with editing(file) as state:
        job, code = state["jobs"][id_], process.wait()
        if job["state"] != "killing":
            shown = None if state["loses_exit_codes"] else code if code >= 0 else 128 - code
            message = f"task completed normally with an exit code of {shown}"
            log_event(state, job, f"{message}; initiating job cleanup and removal")
        remove(state, job, succeeded=code == 0)
        schedule(file, state)


def has_ended(process, within):
    with suppress(subprocess.TimeoutExpired):
        process.wait(within)
    return process.returncode is not None


def main(file, command, *arguments):
    if command == "supervise":
        supervise(file, *arguments)
        return
    if arguments == ("--version",):
        print(f'version: "{command}.py " + $Revision: 559 $ + , Cobalt  + $Version$')
        return
    with editing(file) as state:
        if state["down"]:
            sys.exit("component error: Failed to connect to queue-manager: queue-manager\n")
        globals()[command](state, arguments)
        schedule(file, state)


if __name__ == "__main__":
    main(*sys.argv[1:])
