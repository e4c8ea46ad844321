"""This program is the imaginary scheduler of docs/adding-a-scheduler.md.

    fake_minibatch.py DIRECTORY COMMAND [ARG...]

Each job is a file in the directory. A job runs to its end as soon as it is released.
"""

import getopt
import json
import subprocess
import sys
from pathlib import Path

ENDED = ("exited", "cancelled")


def submit(number, arguments):
    pairs, (file,) = getopt.getopt(arguments, "", ["hold", "tag=", "queue="])
    options = dict(pairs)
    assert "--hold" in options
    if options.get("--queue", "main") != "main":
        sys.exit("mb: no such queue")
    print(number)
    return {"state": "held", "tag": options["--tag"], "file": file, "code": 0}


def main(directory, command, *arguments):
    jobs = {path.name: json.loads(path.read_text()) for path in Path(directory).iterdir()}
    if command == "submit":
        number = str(len(jobs) + 1)
        jobs[number] = submit(number, arguments)
    elif command == "list":
        live = ((number, job) for number, job in jobs.items() if job["state"] not in ENDED)
        print(*(f"{number} {job['state']} {job['tag']}" for number, job in live), "end", sep="\n")
    elif command == "history":
        lines = ("{} {state} {tag} {code}".format(number, **jobs[number]) for number in arguments)
        print(*lines, "end", sep="\n")
    for number in arguments if command == "cancel" else ():
        jobs[number]["state"] = "cancelled"
    for number in arguments if command == "release" else ():
        done = subprocess.run([jobs[number]["file"]], env={"MB_JOB_ID": number})
        jobs[number] |= {"state": "exited", "code": done.returncode}
    for number, job in jobs.items():
        Path(directory, number).write_text(json.dumps(job))


if __name__ == "__main__":
    main(*sys.argv[1:])
