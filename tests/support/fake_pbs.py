"""This program imitates PBS's commands, with the messages, statuses and quirks of OpenPBS.

    fake_pbs.py STATE_FILE COMMAND [ARG...]

The server's state is a JSON file. Jobs really run.
"""

import fcntl
import getopt
import json
import os
import pwd
import re
import signal
import sys
import time
from contextlib import contextmanager, suppress

SERVER = "pbs01.cluster.example.org"
USER = pwd.getpwuid(os.getuid()).pw_name
NEW_SERVER = {
    "jobs": {},
    "scripts": {},
    "sessions": {},  # Each running job has a session.
    "moved": {},  # Another server has taken these jobs.
    "calls": [],
    "next_id": 101,
    "up": True,
    "scheduling": True,
    "history": True,
    "max_queued": None,
    "json": "valid",  # This can also be "first only", or None for a release without JSON.
    "limit_status": -29,  # Releases before 22.05 give the signal's status instead.
    "max_array_size": 10000,
    "array_refusal": None,  # A site's hook refuses every array with this message.
    "home": pwd.getpwuid(os.getuid()).pw_dir,
    "default_queue": "workq",
    "routes": {"route": "workq", "nowhere": None},  # These routing queues have these destinations.
    "errors_on_stdout": False,  # A site's cache in front of qstat prints them there.
    "secret_jobs": [],  # qstat refuses to describe these jobs.
}
ERRORS = {
    "Unknown Job Id": 15001,
    "Invalid request": 15004,
    "Unauthorized Request ": 15007,
    "Illegal attribute or resource value": 15014,
    "Unknown queue": 15018,
    "Unknown resource": 15035,
    '"-lresource=" cannot be used with "select" or "place", resource is': 15109,
    "Job rejected by all possible destinations": 15039,
    "Array job exceeds server or queue size limit": 15107,
    "Job has finished": 15139,
    "PBS is not configured to maintain job history": 15140,
    "would exceed complex's per-user limit": 15142,
}
PER_CHUNK = {"ncpus", "mpiprocs", "ompthreads", "mem", "ngpus"}
TIMES = {"ctime", "qtime", "mtime", "stime", "obittime"}
QSUB_OPTIONS = "a:A:c:C:e:fhIj:J:k:l:m:M:N:o:p:q:r:R:S:u:v:VW:XzP:"
ATTRIBUTES = {"-a": "Execution_Time", "-A": "Account_Name", "-j": "Join_Path", "-k": "Keep_Files"}
NOT_IN_SUBJOBS = ("Submit_arguments", "max_run_subjobs")
KILL_DELAY = 2


class RefusedError(Exception):
    def __init__(self, error, about="", number=2):
        super().__init__(f"{error}: {about}" if about else error)
        self.status = ERRORS.get(error, number) % 256


@contextmanager
def editing(path):
    with open(path, "r+") as file:  # noqa: PTH123 (pathlib is slow to import)
        fcntl.flock(file, fcntl.LOCK_EX)
        server = json.load(file)
        yield server
        file.seek(0)
        file.write(json.dumps(server))
        file.truncate()


def complain(text):
    print(text, file=sys.stderr)


def full_id(given):
    number, _, host = given.partition(".")
    return f"{number}.{SERVER}" if f"{SERVER}.".startswith(f"{host}.") or not host else given


def find(server, native_id, history=False):
    if history and not server["history"]:
        raise RefusedError("PBS is not configured to maintain job history")
    job = server["jobs"].get(native_id)
    if job is None or (job["job_state"] == "M" and job["substate"] == 94 and not history):
        raise RefusedError("Unknown Job Id")
    if job["job_state"] in "FM" and not history:
        raise RefusedError("Job has finished")
    return job


def array_of(server, native_id):
    """Return the array that has this subjob, or None."""
    array_id, is_subjob = re.subn(r"\[\d+\]", "[]", native_id)
    return server["jobs"].get(array_id) if is_subjob else None


def subjobs_of(server, native_id):
    start = native_id.partition("[")[0] + "["
    return {
        id_: job for id_, job in server["jobs"].items() if id_.startswith(start) and "[]" not in id_
    }


def as_told(server, native_id, job):
    """Return a job as the server describes it. It makes up a subjob that it does not store."""
    array = array_of(server, native_id)
    if not (array and job.get("is_made_up")):
        return job
    told = {name: value for name, value in array.items() if name not in NOT_IN_SUBJOBS}
    told |= {"job_state": job["job_state"], "substate": job["substate"]}
    return told | ({} if job["job_state"] == "Q" else {"comment": "Subjob finished"})


def finish_subjob(server, native_id):
    job, array_id = server["jobs"][native_id], re.sub(r"\[\d+\]", "[]", native_id)
    job["job_state"] = "X"
    if job.get("is_made_up") or not server["history"]:
        job.update(is_made_up=True, substate=92)
    if all(it["job_state"] == "X" for it in subjobs_of(server, array_id).values()):
        finish(server, array_id, 92)


def update_state(job):
    """Work out the state of a job that is not running."""
    if job["Hold_Types"] != "n":
        job.update(job_state="H", substate=22 if "depend" in job else 20)
    elif "Execution_Time" in job:
        job.update(job_state="W", substate=30)
    else:
        job.update(job_state="Q", substate=10)
        job.pop("stime", None)


def finish(server, native_id, substate, **attributes):
    now = int(time.time())
    server["jobs"][native_id].update(job_state="F", substate=substate, mtime=now, **attributes)
    if native_id in server["scripts"] and array_of(server, native_id):
        finish_subjob(server, native_id)
        return
    for id_ in [native_id, *subjobs_of(server, native_id)]:
        server["jobs"][id_]["job_state"] = "F"
        if not server["history"]:
            del server["jobs"][id_]


def read_options(arguments):
    """Return the script's path and text, and its directives followed by qsub's own options."""
    given, (path,) = getopt.getopt(arguments, QSUB_OPTIONS)
    with open(path, errors="surrogateescape", newline="") as file:  # noqa: PTH123
        script = file.read()
    prefix = dict(given).get("-C", os.environ.get("PBS_DPREFIX", "#PBS"))
    header = re.match(r"(\s*#.*\n)*", script)[0]
    lines = re.findall(rf"^\s*{re.escape(prefix)}(.*)", header, re.MULTILINE) if prefix else []
    return path, script, [*getopt.getopt(" ".join(lines).split(), QSUB_OPTIONS)[0], *given]


def variable_list(flags, here, queue):
    variables = dict(os.environ) if "-V" in flags else {}
    for name, equals, value in (item.partition("=") for item in flags.get("-v", "").split(",")):
        variables |= {name: value if equals else os.environ[name]} if name else {}
    passed_on = ("HOME", "LANG", "LOGNAME", "PATH", "MAIL", "SHELL", "TZ")
    own = {name: os.environ[name] for name in passed_on if name in os.environ}
    own |= {"WORKDIR": here, "SYSTEM": "Linux", "HOST": "login1", "QUEUE": queue}
    return variables | {f"PBS_O_{name}": value for name, value in own.items()}


def qsub(server, arguments):
    path, script, pairs = read_options(arguments)
    flags = dict(pairs)
    listed = (item for flag, value in pairs if flag == "-l" for item in value.split(","))
    resources = dict(item.split("=", 1) for item in listed)
    name = flags.get("-N", path.rpartition("/")[2])
    queue = flags.get("-q", "").partition("@")[0] or server["default_queue"]
    check(server, flags, resources, name)

    number, now, here = server["next_id"], int(time.time()), os.environ.get("PWD", "")
    here = here if os.path.realpath(here) == os.getcwd() else os.getcwd()  # noqa: PTH109
    more = dict(value.split("=", 1) for flag, value in pairs if flag == "-W")
    job = {
        "Job_Name": name,
        "Job_Owner": f"{USER}@login1.cluster.example.org",
        "job_state": "T",
        "queue": queue,
        "ctime": now,
        "Hold_Types": ("u" if "-h" in flags else "") + ("s" if "depend" in more else "") or "n",
        "mtime": now,
        "qtime": now,
        "Resource_List": resources,
        "Variable_List": variable_list(flags, here, queue),
        "Submit_arguments": " ".join(arguments),
        **more,
        **{attribute: flags[flag] for flag, attribute in ATTRIBUTES.items() if flag in flags},
    }
    for flag, attribute in (("-o", "Output_Path"), ("-e", "Error_Path")):
        default = f"{name}.{flag[1]}{number}" + (".^array_index^" if "-J" in flags else "")
        host, _, file = flags.get(flag, default).rpartition(":")
        job[attribute] = "login1:" + os.path.join(server["home"] if host else here, file)  # noqa: PTH118
    update_state(job)
    if not route(server, job):
        raise RefusedError("Job rejected by all possible destinations")
    server["next_id"] += 1
    native_id = f"{number}{'[]' if '-J' in flags else ''}.{SERVER}"
    server["jobs"][native_id] = job
    if "-J" in flags:
        subjob = {name: value for name, value in job.items() if name not in NOT_IN_SUBJOBS}
        subjob |= {"job_state": "Q", "substate": 10, "Hold_Types": "n", "is_made_up": True}
        for id_ in (f"{number}[{index}].{SERVER}" for index in array_indices(flags)):
            server["jobs"][id_], server["scripts"][id_] = dict(subjob), script
    else:
        server["scripts"][native_id] = script
    print(native_id)


def array_indices(flags):
    found = re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?", flags["-J"])
    first, last, step = map(int, found.groups("1")) if found else (0, 0, 1)
    if first >= last:
        raise RefusedError("illegal -J value")
    return range(first, last + 1, step)


def check_array(server, flags):
    if flags.get("-r") == "n":
        raise RefusedError(" cannot submit non-rerunable Array Job")
    if server["array_refusal"]:
        raise RefusedError(server["array_refusal"], number=15136)
    if len(array_indices(flags)) > server["max_array_size"]:
        raise RefusedError("Array job exceeds server or queue size limit")


def route(server, job):
    """Move a job out of a routing queue, unless it is held. Return False if no queue takes it."""
    if job["job_state"] == "Q" and job.get("queue") in server["routes"]:
        if server["routes"][job["queue"]] is None:
            return False
        job["queue"] = server["routes"][job["queue"]]
    return True


def check(server, flags, resources, name):
    if "-I" in flags:
        raise NotImplementedError("the tracker must never pass this on")
    if "-J" in flags:
        check_array(server, flags)
    elif "j" in flags.get("-m", ""):
        raise RefusedError("mail option 'j' can not be used without array job")
    if not re.fullmatch(r"[A-Za-z0-9_+.-]{1,230}", name):
        raise RefusedError("illegal -N value")
    if not flags.get("-o", "").isascii():
        raise RefusedError("illegal -o value")
    if not re.fullmatch(r"\d+:\d\d:\d\d", resources.get("walltime", "0:00:00")):
        raise RefusedError("Illegal attribute or resource value")
    in_chunks = set(re.findall(r"(\w+)=", resources.get("select", "")))
    for unknown in (
        {*resources} - {"select", "place", "walltime", "nodes"} | in_chunks
    ) - PER_CHUNK:
        raise RefusedError("Unknown resource", unknown)
    for rival in resources.keys() & {*PER_CHUNK, "nodes"} if "select" in resources else ():
        raise RefusedError(
            '"-lresource=" cannot be used with "select" or "place", resource is', rival
        )
    if flags.get("-q", "").partition("@")[0] not in ("", "workq", "debug", *server["routes"]):
        raise RefusedError("Unknown queue")
    if sum(job["job_state"] != "F" for job in server["jobs"].values()) == server["max_queued"]:
        raise RefusedError("would exceed complex's per-user limit")


def qselect(server, arguments):
    flags = dict(getopt.getopt(arguments, "u:q:")[0])
    for native_id, job in server["jobs"].items():
        owner = job["Job_Owner"].partition("@")[0]
        listed = job["job_state"] not in "FM" and not re.search(r"\[\d", native_id)
        if listed and owner in flags.get("-u", owner).split(","):
            print(native_id)


def qstat(server, arguments):
    pairs, ids = getopt.getopt(arguments, "ftxQBEF:" if server["json"] else "ftxQB")
    if ("-B", "") in pairs:
        return print(f"Server: {SERVER}\n    default_queue = {server['default_queue']}\n")
    if ("-Q", "") in pairs:
        kind = "Route" if ids[0].partition("@")[0] in server["routes"] else "Execution"
        return print(f"Queue: {ids[0]}\n    queue_type = {kind}\n")
    say = print if server["errors_on_stdout"] else complain
    flags, ids, status, replies = dict(pairs), [*map(full_id, ids)], 0, []
    for request in [ids] if "-E" in flags else [[native_id] for native_id in ids]:
        found, error = look_up_jobs(server, request, flags)
        if found:
            replies.append(found)
        elif error.status == ERRORS["Job has finished"] % 256:
            hint = "use -x or -H to obtain historical job information"
            say(f"qstat: {request[-1]} {error}, {hint}")
        else:
            say(f"qstat: {error} {request[-1]}")
        status = status if found else error.status
    jobs = {id_: shown(as_told(server, id_, job)) for it in replies for id_, job in it.items()}
    if "-F" in flags:
        first_only = server["json"] == "first only"
        print(as_json(dict([*jobs.items()][:1]) if first_only else jobs))
    else:
        sys.stdout.writelines(map(as_text if "-f" in flags else as_row, jobs, jobs.values()))
    return 0 if "-x" in flags and not server["history"] else status


def look_up_jobs(server, native_ids, flags):
    """Answer one status request. If any job is found, the unknown ids cause no message."""
    found, error = {}, None
    for native_id in native_ids:
        try:
            if native_id in server["secret_jobs"]:
                raise RefusedError("Unauthorized Request ")
            found[native_id] = find(server, native_id, history="-x" in flags)
        except RefusedError as refusal:
            error = refusal
        if "-t" in flags and "[]" in native_id and native_id in found:
            array = native_id.partition("]")[0]
            found |= {id_: job for id_, job in server["jobs"].items() if id_.startswith(array)}
    if not found and str(error) == "Unknown Job Id" and native_ids[-1] in server["moved"]:
        found[native_ids[-1]] = server["moved"][native_ids[-1]]
    return found, error


def shown(job):
    return {name: time.ctime(value) if name in TIMES else value for name, value in job.items()}


def as_json(jobs):
    """Format jobs as qstat does, printing any value that looks like a number as a number.

    Variables keep some of qsub's escapes.
    """
    jobs = {id_: with_escapes(job, "\\'\"") for id_, job in jobs.items()}
    head = {"timestamp": int(time.time()), "pbs_version": "23.06.06", "pbs_server": SERVER}
    text = json.dumps(head | ({"Jobs": jobs} if jobs else {}), indent=4, separators=(",", ":"))
    return re.sub(r':"(\d+(?:[.e]\d+)?)"(?=,?\n)', r":\1", text)


def with_escapes(job, special):
    table = {ord(character): f"\\{character}" for character in special}
    variables = {k: v.translate(table) for k, v in job.get("Variable_List", {}).items()}
    return job | {"Variable_List": variables}


def as_text(native_id, job):
    lines = []
    for name, value in with_escapes(job, "\\'\",").items():
        if name == "Variable_List":
            lines.append(f"    {name} = {','.join(map('='.join, value.items()))}")
        elif isinstance(value, dict):
            lines += [f"    {name}.{key} = {inner}" for key, inner in value.items()]
        else:
            lines.append(f"    {name} = {value}")
    wrapped = ("\n\t".join([s[:79], *re.findall(r"(?s).{1,70}", s[79:])]) for s in lines)
    return "\n".join([f"Job Id: {native_id}", *wrapped, "\n"])


def as_row(native_id, job):
    return f"{native_id[:13]}*  {job['Job_Name'][:16]}  {job['job_state']}\n"


def for_each(command, act):
    def run(server, arguments):
        pairs, ids = getopt.getopt(arguments, "" if command == "qdel" else "h:")
        status = 0
        for native_id in map(full_id, ids):
            try:
                job = find(server, native_id)
                if not job["Job_Owner"].startswith(f"{USER}@"):
                    raise RefusedError("Unauthorized Request ")
                if command != "qdel" and re.search(r"\[\d", native_id):
                    raise RefusedError("Invalid request")
                act(server, native_id, set(dict(pairs).get("-h", "u")))
            except RefusedError as error:
                complain(f"{command}: {error} {native_id}")
                status = error.status
        return status

    return run


def hold(server, native_id, types):
    job = server["jobs"][native_id]
    job["Hold_Types"] = "".join(t for t in "uos" if t in types or t in job["Hold_Types"])
    if job["job_state"] == "R":  # This imitates a site where jobs can be checkpointed.
        stop(server, native_id, substate=60)
    else:
        update_state(job)


def release(server, native_id, types):
    job = server["jobs"][native_id]
    job["Hold_Types"] = "".join(t for t in job["Hold_Types"] if t not in types) or "n"
    if job["job_state"] == "H":
        update_state(job)
    if not route(server, job):
        finish(server, native_id, 92)


def delete(server, native_id, _):
    if native_id in server["sessions"]:
        stop(server, native_id, substate=91)
    elif "[]" in native_id and (subjobs := subjobs_of(server, native_id)):
        for id_ in [id_ for id_, job in subjobs.items() if job["job_state"] != "X"]:
            delete(server, id_, None)
    elif server["jobs"][native_id]["job_state"] != "X":
        finish(server, native_id, 91)


def rerun(server, native_id, _):
    stop(server, native_id, substate=60)


def stop(server, native_id, substate):
    server["jobs"][native_id].update(job_state="E", substate=substate)


def schedule(server):
    """Return the jobs that should start now."""
    queued = [id_ for id_ in server["scripts"] if server["jobs"].get(id_, {}).get("substate") == 10]
    for native_id in queued if server["scheduling"] else ():
        job = server["jobs"][native_id]
        if (array := array_of(server, native_id)) and not begin_subjob(server, native_id, array):
            continue
        job.update(job_state="R", substate=42, stime=int(time.time()), exec_host="n1/0*2+n2/0*2")
        job.update(run_count=job.get("run_count", 0) + 1, comment="Job run on (n1:ncpus=2)")
        server["sessions"][native_id] = None
        yield native_id


def begin_subjob(server, native_id, array):
    """Store a subjob, and return True, if its array lets it start."""
    running = sum(it["job_state"] in "RE" for it in subjobs_of(server, native_id).values())
    if array["job_state"] not in "QB" or running == int(array.get("max_run_subjobs", -1)):
        return False
    array.update(job_state="B", substate=70)
    server["jobs"][native_id].pop("is_made_up", None)
    server["jobs"][native_id]["queue"] = array["queue"]
    return True


def set_by_mom(server, native_id, directory):
    """Return the variables that OpenPBS's finish_exec sets after those of the job's own list."""
    job, number = server["jobs"][native_id], re.match(r"\d+", native_id)[0]
    resources = job["Resource_List"]
    chunk = resources | dict(re.findall(r"(\w+)=(\w+)", resources.get("select", "")))
    threads = chunk.get("ompthreads", chunk.get("ncpus", "1"))
    own = {"HOME": server["home"], "LOGNAME": USER, "USER": USER, "SHELL": "/bin/bash"}
    own |= {"OMP_NUM_THREADS": threads, "NCPUS": threads, "ENVIRONMENT": "BATCH"}
    own |= {"TMPDIR": os.path.dirname(directory)}  # noqa: PTH120
    about = {"JOBNAME": job["Job_Name"], "JOBID": native_id, "QUEUE": job["queue"]}
    about |= {"JOBCOOKIE": "0A1B", "NODENUM": "0", "TASKNUM": "1", "MOMPORT": "15003"}
    about |= {"NODEFILE": f"/var/spool/pbs/aux/{native_id}", "ENVIRONMENT": "PBS_BATCH"}
    about |= {"JOBDIR": directory if job.get("sandbox") == "PRIVATE" else server["home"]}
    about |= {"ACCOUNT": job["Account_Name"]} if "Account_Name" in job else {}
    if index := re.search(r"\[(\d+)\]", native_id):
        about |= {"ARRAY_INDEX": index[1], "ARRAY_ID": f"{number}[].{SERVER}"}
    return own | {f"PBS_{name}": value for name, value in about.items()}


def open_stream(job, variables, letter):
    """Open the file in which the stream `o` or `e` ends up."""
    letter = job["Join_Path"][0] if job.get("Join_Path", "n") != "n" else letter
    file = job["Output_Path" if letter == "o" else "Error_Path"].partition(":")[2]
    keep, native_id = job.get("Keep_Files", ""), variables["PBS_JOBID"]
    if letter in keep and "d" not in keep:
        file = f"{variables['PBS_JOBDIR']}/{job['Job_Name']}.{letter}{native_id.partition('.')[0]}"
    elif os.path.isdir(file):  # noqa: PTH112
        file += f"/{native_id}.{'OU' if letter == 'o' else 'ER'}"
    return open(file.replace("^array_index^", variables.get("PBS_ARRAY_INDEX", "")), "a")  # noqa: PTH123


def launch(server, native_id, path):
    """Start a job as PBS does, through a shell in the home directory.

    The shell reads the path of a copy of the script from its input, and stays the script's parent.
    """
    import subprocess

    job, copy = server["jobs"][native_id], f"{path}.{native_id}.SC"
    with open(copy, "w", errors="surrogateescape") as file:  # noqa: PTH123
        file.write(server["scripts"][native_id])
        os.fchmod(file.fileno(), 0o700)
    os.makedirs(sandbox := f"{path}.{native_id}.x8z", exist_ok=True)  # noqa: PTH103
    own = {"PATH": "/usr/bin:/bin"} | job["Variable_List"] | set_by_mom(server, native_id, sandbox)
    os.umask(int(job.get("umask", "77"), 8))
    with open_stream(job, own, "o") as output, open_stream(job, own, "e") as errors:
        shell = subprocess.Popen(
            "/bin/bash",
            env=own,
            cwd=own["PBS_JOBDIR"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
    with shell.stdin:
        shell.stdin.write(f"'{copy}'\n".encode())
    server["sessions"][native_id] = shell.pid
    return shell


def mom(path, native_id):
    """Supervise one run of a job until it ends, as PBS's MoM daemon does."""
    with editing(path) as server:
        shell, began = launch(server, native_id, path), time.monotonic()
        clock = server["jobs"][native_id]["Resource_List"].get("walltime", "9:00:00").split(":")
    limit = sum(int(part) * unit for part, unit in zip(clock, (3600, 60, 1), strict=True))
    late = stopped = False
    while shell.poll() is None and not (late or stopped):
        time.sleep(0.1)
        late = time.monotonic() - began > limit + 0.5
        with editing(path) as server:
            stopped = server["jobs"][native_id]["job_state"] == "E"
    used = time.strftime("%H:%M:%S", time.gmtime(time.monotonic() - began))
    end_session(shell)
    status = shell.returncode if shell.returncode >= 0 else 256 - shell.returncode
    with editing(path) as server:
        job = server["jobs"][native_id]
        del server["sessions"][native_id]
        status = (server["limit_status"] or status) if late else status
        if job["substate"] == 60:
            update_state(job)
        else:
            substate = 91 if job["substate"] == 91 else 93 if status else 92
            ended = {"obittime": int(time.time()), "resources_used": {"walltime": used}}
            finish(server, native_id, substate, Exit_status=status, **ended)


def end_session(shell):
    deadline = time.monotonic() + KILL_DELAY
    with suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            time.sleep(0.02)
            shell.poll()
            os.killpg(shell.pid, 0)
        os.killpg(shell.pid, signal.SIGKILL)
    shell.wait()


COMMANDS = {
    "qsub": qsub,
    "qselect": qselect,
    "qstat": qstat,
    "qhold": for_each("qhold", hold),
    "qrls": for_each("qrls", release),
    "qdel": for_each("qdel", delete),
    "qrerun": for_each("qrerun", rerun),
}


def answer(server, command, arguments):
    server["calls"].append([command, *arguments])
    if not server["up"]:
        complain(f"Connection refused\n{command}: cannot connect to server {SERVER} (errno=15010)")
        return 255 if command == "qstat" else 15010 % 256
    try:
        return COMMANDS[command](server, arguments)
    except getopt.GetoptError as error:
        complain(f"{command}: invalid option -- '{error.opt}'\nusage: {command} [options]")
        return 2
    except RefusedError as error:
        complain(f"{command}: {error}")
        return error.status


def start_jobs(server, path):
    for native_id in schedule(server):
        quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1, 2)]
        argv = [sys.executable, "-IS", __file__, path, "mom", native_id]
        os.posix_spawn(sys.executable, argv, {}, file_actions=quiet, setsid=True)


def main(path, command, *arguments):
    if command == "mom":
        return mom(path, *arguments)
    if arguments == ("--version",):
        return print("pbs_version = 23.06.06")
    with editing(path) as server:
        status = answer(server, command, list(arguments))
        start_jobs(server, path)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
