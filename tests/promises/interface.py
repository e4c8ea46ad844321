"""This program prints the public interface of the tracker that its interpreter has installed.

Each line is `KIND: ITEM`, and states one fact that a user's program may rely on. An addition to the
tracker only adds lines. The program imports nothing from `tests`, so that any release can run it.
"""

import ast
import dataclasses
import inspect
import json
import logging
import os
import re
import sqlite3
import tempfile
import threading
import typing
from contextlib import closing, contextmanager
from enum import Enum
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import distribution
from pathlib import Path
from unittest import mock

import click
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel

import tracker
from tracker import config
from tracker.cli.main import tracker as command_group
from tracker.core import states
from tracker.web import query

ENTRY_POINTS = distribution("hpc-job-tracker").entry_points
SETTINGS = """
state_dir = "state"
clusters.here = {{ scheduler = "local", poll_interval = "0.1s" }}
reporters.json = {{ kind = "webhook", url = "{url}/json", secret_env = "SIGNING_KEY" }}
reporters.slack = {{ kind = "webhook", url = "{url}/slack", format = "slack" }}
"""
JSON_COMMANDS = ("list", "show 1", "stuck", "status", "stats", "db status", "replay 1 --dry-run")
LOG_FUNCTIONS = ("info", "warning", "crash", "each")
INDIRECT_LOG_ACTIONS = ("hook_ended", "log_damaged", "log_gap")
"""These actions reach `log` through a variable, so they are looked for as bare strings."""


def commands(command=command_group, path="tracker", parent=None):
    yield "command", path
    context = click.Context(command, parent, **command.context_settings)
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for position, argument in enumerate(arguments, 1):
        yield "argument", f"{path} #{position}"
        if argument.nargs == -1:
            yield "argument", f"{path} #{position} can be repeated"
        if not argument.required:
            yield "argument", f"{path} #{position} is optional"
    for option in command.get_params(context):
        if isinstance(option, click.Option):
            for flag in (*option.opts, *option.secondary_opts):
                yield "flag", f"{path} {flag}{'' if option.is_flag else ' VALUE'}"
                if option.multiple:
                    yield "flag", f"{path} {flag} can be repeated"
                for choice in getattr(option.type, "choices", ()):
                    yield "flag", f"{path} {flag}={choice}"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}", context)


def entry_points():
    for point in ENTRY_POINTS:
        point.load()
        yield "entry point", f"{point.group} {point.name} = {point.value}"


def settings():
    yield from model_settings(config.FileSettings, "")
    yield from model_settings(config.GroupSettings, "groups.*.")
    for point in ENTRY_POINTS:
        if point.group.startswith("tracker."):
            section = point.group.removeprefix("tracker.").replace("schedulers", "clusters")
            yield from model_settings(point.load().Settings, f"{section}.<{point.name}>.")


def model_settings(model, prefix):
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        yield "setting", key
        for part in type_parts(field.annotation):
            if isinstance(part, str):
                yield "setting", f"{key} = {part}"
            elif isinstance(part, type(BaseModel)):
                yield from model_settings(part, f"{key}.")


def type_parts(annotation):
    """Yield an annotation and all that is nested in it, such as the words of a `Literal`."""
    yield annotation
    for argument in typing.get_args(annotation):
        yield from type_parts(argument)


def python_names():
    for name in tracker.__all__:
        exported = getattr(tracker, name)
        yield "export", name
        if not inspect.isclass(exported):
            continue
        for base in exported.__mro__[1:]:
            if base.__name__ in tracker.__all__ or base in (Exception, TimeoutError, str):
                yield "export", f"{name} inherits from {base.__name__}"
        if dataclasses.is_dataclass(exported):
            yield from (("field", f"{name}.{field.name}") for field in dataclasses.fields(exported))
    for name, value in vars(states).items():
        if inspect.isclass(value) and issubclass(value, Enum):
            yield from (("enum", f"{name}.{member.name} = {member.value}") for member in value)
            properties = inspect.getmembers_static(value, lambda v: isinstance(v, property))
            yield from (("enum", f"{name}.{key}") for key, _ in properties if key[0] != "_")


def methods():
    for name, method in inspect.getmembers(tracker.Tracker, inspect.isroutine):
        if name in ("__enter__", "__exit__"):
            yield "method", f"Tracker.{name}"
        elif not name.startswith("_"):
            yield "method", f"Tracker.{name}"
            yield from (("parameter", f"Tracker.{name} {fact}") for fact in parameters(method))


def parameters(method):
    given = [p for p in inspect.signature(method).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(given, 1):
        if parameter.kind is parameter.VAR_KEYWORD:
            (options,) = typing.get_args(typing.get_type_hints(method)[parameter.name])
            yield from (f"{option}=" for option in options.__annotations__)
            continue
        name = f"#{position}" if parameter.kind is parameter.POSITIONAL_ONLY else parameter.name
        yield name if parameter.kind is parameter.POSITIONAL_ONLY else f"{name}="
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"#{position} is {name}"
        if parameter.default is not parameter.empty:
            yield f"{name} is optional"


def log_actions():
    """Yield each action that the source logs, with the keys that its call spells out."""
    for file in Path(tracker.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            match node:
                case ast.Call(ast.Attribute(ast.Name("log"), function), [first, *_], keywords):
                    for action in spelled_actions(first) if function in LOG_FUNCTIONS else ():
                        yield "log", action
                        yield from (("log", f"{action} {k.arg}=") for k in keywords if k.arg)
                case ast.Constant(text) if text in INDIRECT_LOG_ACTIONS:
                    yield "log", text


def spelled_actions(node):
    match node:
        case ast.Constant(text):
            return [text]
        case ast.JoinedStr([ast.FormattedValue(), ast.Constant(suffix)]):
            return [f"{action}{suffix}" for action in states.Action]
    return []


def observed():
    """Run one job, and yield what it, its hooks, its reports, the commands and the pages show."""
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    logging.getLogger("tracker").addHandler(handler)
    logging.getLogger("tracker").setLevel(logging.INFO)
    with webhook_receiver() as (url, requests):
        Path("tracker.toml").write_text(SETTINGS.format(url=url))
        with tracker.Tracker.open() as api:
            # The cleanup fails, so that `tracker stuck` has something to print.
            job = api.submit(command="env >job", array="1", group="g", cleanup="env >hook; false")
            api.wait(job, timeout=120)
            api.run_once()

    for record in records:
        keys = re.findall(r" (\w+=)", re.sub(r'"(\\.|[^"])*"', "", record.getMessage()))
        if record.action in ("transition", "hook_ended"):
            yield from (("log", f"{record.action} {key}") for key in keys)
    for path, headers, body in requests:
        yield from (("webhook", f"{path} header {h}") for h in headers if h.startswith("X-"))
        yield from (("webhook", f"{path} body {key}") for key in json_keys(body))
    for file in ("job", "hook"):
        names = re.findall(r"^(?:TRACKER|SLURM)_\w+", Path(file).read_text(), re.MULTILINE)
        yield from (("variable", f"{file} {name}") for name in names if name not in os.environ)
    for command in JSON_COMMANDS:
        printed = json.loads(invoke(*command.split(), "--json"))
        name = command.partition(" 1")[0]
        yield from (("json", f"tracker {name} {key}") for key in json_keys(printed))
    yield from view_columns()
    yield from pages()


def view_columns():
    with closing(sqlite3.connect("state/tracker.db")) as database:
        for (view,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'view'"):
            columns = database.execute(f"SELECT * FROM {view}").description
            yield from (("column", f"{view}.{column[0]}") for column in columns)


def pages():
    found = []

    def inspect_application(application, **_):
        for rule in application.url_map.iter_rules():
            found.append(("route", re.sub(r"<.*?>", "*", rule.rule)))
        metrics = application.test_client().get("/metrics").text
        for family in text_string_to_metric_families(metrics):
            found.append(("metric", f"{family.name} is a {family.type}"))
            labels = {label for sample in family.samples for label in sample.labels}
            found.extend(("metric", f"{family.name} {label}=") for label in labels)
        return mock.Mock()

    with mock.patch("tracker.web.server.create_server", inspect_application):
        invoke("serve", "--port=0")
    parameters = getattr(query, "PARAMETERS", None) or query.Query.model_fields  # As in f493d26.
    return [*found, *(("route", f"/?{name}=") for name in parameters)]


def invoke(*arguments):
    result = CliRunner().invoke(command_group, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def json_keys(value, path=""):
    """Yield the path of every key, as jq writes it."""
    if isinstance(value, list):
        for item in value:
            yield from json_keys(item, f"{path or '.'}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from json_keys(item, f"{path}.{key}")


@contextmanager
def webhook_receiver():
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path.lstrip("/"), list(self.headers), body))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def main():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        os.chdir(directory)
        os.environ.clear()  # The user's own settings and database must be out of reach.
        os.environ.update(PATH=os.defpath, TRACKER_CONFIG="tracker.toml", SIGNING_KEY="k" * 32)
        parts = (commands, entry_points, settings, python_names, methods, log_actions, observed)
        lines = {f"{kind}: {item}" for part in parts for kind, item in part()}
    print("\n".join(sorted(lines)))


if __name__ == "__main__":
    main()
