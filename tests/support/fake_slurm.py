"""This program imitates Slurm's five commands, and rejects the arguments that Slurm would.

    fake_slurm.py STATE_FILE COMMAND [ARG...]

The state is a JSON file that tests edit. Most tests use `call` instead of starting the program.
"""

import fcntl
import json
import os
import re
import sys
from contextlib import contextmanager
from pathlib import Path

SBATCH_FLAGS = (
    "dependency priority "
    "parsable hold job-name chdir output open-mode error export cpus-per-task ntasks nodes gpus "
    "mem time partition account comment clusters qos array exclude gres reservation no-requeue"
)


def flags(arguments, known):
    found, rest = {}, []
    for argument in arguments:
        name, _, value = argument.removeprefix("--").partition("=")
        if (rest and known is SBATCH_FLAGS) or not argument.startswith("-"):
            rest.append(argument)
        elif name in known.split() and not rest:
            found[name] = value
        else:
            sys.exit(f"error: unrecognized option {argument!r}")
    return found, rest


def on_cluster(rows, given):
    names = given.get("clusters", "home").split(",")
    return [row for row in rows if row["Cluster"] in names]


def is_among(job, ids):
    return job in ids or job.partition("_")[0] in ids


def epoch_or_local(name, value, environment):
    is_time = name in ("SubmitTime", "StartTime", "EndTime", "Submit", "Start", "End")
    if is_time and isinstance(value, int) and environment.get("SLURM_TIME_FORMAT") != "%s":
        return "2026-10-25T01:30:00"
    return str(value)


def sbatch(state, arguments):
    given, (script, *_) = flags(arguments, SBATCH_FLAGS)
    assert Path(script).read_text().startswith("#!")
    held = "hold" in given
    job = state["template"] | {
        "JobArrayID": str(state["next_id"]),
        "Reason": "JobHeldUser" if held else "Priority",
        "PriorityLong": 0 if held else 1000,
        "SubmitTime": state["now"],
        "Cluster": given.get("clusters", state["routes_to"]).split(",")[-1],
        "Command": script,
        "Comment": given.get("comment", "(null)"),
    }
    if given.get("array") and state.get("max_array_size") == 0:
        sys.exit("sbatch: error: Batch job submission failed: Invalid job array specification")
    state["next_id"] += 1
    if given.get("array"):
        indices = []
        for span in given["array"].partition("%")[0].split(","):
            ends, _, step = span.partition(":")
            first, _, last = ends.partition("-")
            indices += range(int(first), int(last or first) + 1, int(step or 1))
        state["queue"] += [job | {"JobArrayID": f"{job['JobArrayID']}_{i}"} for i in indices]
    else:
        state["queue"].append(job)
    return job["JobArrayID"] + ("" if job["Cluster"] == "home" else f";{job['Cluster']}") + "\n"


def squeue(state, arguments, environment):
    given, () = flags(arguments, "noheader all array me user jobs local states Format clusters")
    assert {"noheader", "all", "array"} <= given.keys()
    assert given["states"] == "all"
    if any(name.startswith("SQUEUE_") for name in environment):
        return ""
    uids = str(os.getuid()) if "me" in given else given.get("user", "")
    columns = [column.split(":", 1) for column in given["Format"].split(",")]
    return "".join(
        "".join(epoch_or_local(name, job[name], environment) + suffix for name, suffix in columns)
        + "\n"
        for job in on_cluster(state["queue"], given)
        if str(job["UserID"]) in uids.split(",") or not uids
        if "jobs" not in given or is_among(job["JobArrayID"], given["jobs"].split(","))
    )


def sacct(state, arguments, environment):
    given, () = flags(
        arguments,
        "noheader allusers allocations duplicates parsable delimiter format jobs clusters "
        "noconvert",
    )
    assert given["jobs"], "with no ids, sacct lists everything"
    rows = [
        r
        for r in on_cluster(state["accounts"], given)
        if is_among(r["JobID"].partition(".")[0], given["jobs"].split(","))
        if "." not in r["JobID"] or "allocations" not in given
    ]
    names = given["format"].split(",")
    return "".join(
        "".join(epoch_or_local(name, row[name], environment) + given["delimiter"] for name in names)
        + "\n"
        for row in rows
    )


def scontrol(state, arguments):
    if "update" in arguments:
        return ""
    given, (verb, ids) = flags(arguments, "clusters")
    if verb == "show":
        return (
            f"JobAcctGatherType       = jobacct_gather/{state.get('gathers', 'linux')}\n"
            f"PriorityType            = priority/{state.get('priority_type', 'multifactor')}\n"
            f"MaxArraySize            = {state.get('max_array_size', 1001)}\n"
        )
    released = state.get("after_release", "Priority")
    reason, priority = {"release": (released, 1000), "uhold": ("JobHeldUser", 0)}[verb]
    for job in on_cluster(state["queue"], given):
        if not is_among(job["JobArrayID"], ids.split(",")):
            continue
        if job["Reason"] == "JobHeldAdmin":
            sys.exit(f"Access/permission denied for job {job['JobArrayID']}")
        job.update(Reason=reason, PriorityLong=priority)
    return ""


def scancel(state, arguments):
    given, ids = flags(arguments, "clusters")
    assert all(re.fullmatch(r"\d+(_\d+)?", id_) for id_ in ids)
    for job in on_cluster(state["queue"], given):
        if is_among(job["JobArrayID"], ids) and job["State"] in ("PENDING", "RUNNING", "SUSPENDED"):
            start = job["StartTime"] if job["NodeList"] else state["now"]
            job.update(State="CANCELLED", StartTime=start, EndTime=state["now"])
    return ""


def execute(state, command, arguments, environment):
    """Apply a command to the state, and return its exit status, output and error output."""
    try:
        if command in ("squeue", "sacct"):
            return 0, globals()[command](state, arguments, environment), ""
        return 0, globals()[command](state, arguments), ""
    except SystemExit as error:
        return 1, "", f"{error}\n"


def call(file, command, arguments, environment):
    """Execute a command on the state file, recording the call and playing any fault set for it."""
    with editing(file) as state:
        return _call(state, command, arguments, environment)


@contextmanager
def editing(file):
    """Provide the state, and write it back. Callers take turns, as they do in the controller."""
    with Path(file).open("r+") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        state = json.load(stream)
        yield state
        stream.seek(0)
        stream.truncate()
        stream.write(json.dumps(state))


def _call(state, command, arguments, environment):
    state["calls"].append([command, *arguments])
    fault = state["faults"].get(command)
    if fault and fault["only_if"] not in " ".join(arguments):
        fault = None
    if not fault or fault["takes_effect"]:
        status, stdout, stderr = execute(state, command, arguments, environment)
        if status or not fault:
            return status, stdout, stderr
    return fault["status"], fault["stdout"], fault["stderr"]


def main(file, command, *arguments):
    status, stdout, stderr = call(file, command, arguments, os.environ)
    sys.stdout.write(stdout)
    sys.stderr.write(stderr)
    sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
