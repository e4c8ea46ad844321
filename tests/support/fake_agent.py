"""This program imitates `buildkite-agent start --acquire-job`.

Its first argument is the URL of the fake Buildkite.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("url")
parser.add_argument("verb", choices=["start"])
for flag in ("--acquire-job", "--name", "--tags"):
    parser.add_argument(flag, required=True)
for flag in ("--config", "--queue", "--spawn", "--spawn-per-cpu"):
    parser.add_argument(flag)
given = parser.parse_args()
token = os.environ.pop("BUILDKITE_AGENT_TOKEN", None) or sys.exit("Missing token")

lines = Path(given.config).read_text().split() if given.config else []
settings = dict(line.replace("-", "_").split("=") for line in lines)
settings |= {name: value for name, value in vars(given).items() if value is not None}
if settings.get("queue") and "queue=" in given.tags:
    sys.exit("The queue is given twice")
if (settings.get("spawn", "1"), settings.get("spawn_per_cpu", "0")) != ("1", "0"):
    sys.exit("Only one agent can acquire a job")


def call(verb, **body):
    headers = {"Authorization": f"Token {token}", "Content-Type": "application/json"}
    url = f"{given.url}/v3/jobs/{given.acquire_job}/{verb}"
    return json.load(
        build_opener(ProxyHandler({})).open(Request(url, json.dumps(body).encode(), headers))
    )


try:
    tags = dict(tag.split("=") for tag in given.tags.split(","))
    job = call("acquire", name=given.name, tags=tags, environment=dict(os.environ))
except HTTPError as error:
    sys.exit({422: 27, 423: 28}.get(error.code, 1))
call("finish", exit_status=subprocess.call(job["command"], shell=True))
