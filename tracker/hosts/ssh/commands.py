"""Runs several commands on a remote host in one round trip, each with a result of its own."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import PurePath

from tracker.core.units import format_duration
from tracker.hosts.base import HostDownError, NotConnectedError
from tracker.hosts.ssh.session import Reply, Session, SlowError, end, line, quote
from tracker.hosts.ssh.sessions import Sessions
from tracker.system import limits as process_limits
from tracker.system.shell import CommandError, NotStartedError, Result, TooLongError, result_of

_REQUEST_SECONDS = 3
"""No further command of a request is started after this long."""
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_OWNED_BY_BASH = re.compile(
    r"(BASH|SHELL)OPTS|BASH(PID|_VERSINFO)|E?UID|PPID|GROUPS|S?RANDOM|SECONDS|LINENO|FUNCNAME"
)
"""Bash does not let a script export these, so `env` sets them. No secret has such a name."""
_SET_BY_BASH = ("_", "PWD", "OLDPWD", "SHLVL")
_OWN_ERROR = b"tracker-ssh: "
_BASH_SAYS = rb"(?:tracker-ssh|environment|main): line \d+: "
_KILLED = re.compile(rb"(?:%s *\d+ .*(?:\n.*)*|Terminated\n)\Z" % _BASH_SAYS)
_SIGNALLED = 128


@dataclass(frozen=True, slots=True)
class Command:
    """A `Command` is a call of `Host.run`, as a value that can travel with others."""

    argv: tuple[str, ...]
    cwd: str
    timeout: timedelta
    changes: tuple[tuple[str, str | None], ...] = ()
    """These variables differ from the login's. None stands for one that must not be set."""
    limits: tuple[tuple[str, int], ...] = ()
    stdin: bytes | None = None

    @property
    def program(self) -> str:
        return PurePath(self.argv[0]).name


Outcome = Result | CommandError | None
"""None means that the command was not run, because of those before it."""


def changes(login: Mapping[str, str], env: Mapping[str, str]) -> tuple[tuple[str, str | None], ...]:
    """Return what makes `env` of the login's variables.

    The rest keep the values of the session that runs the command, which may be a newer one.
    """
    names = sorted({*login, *env}.difference(_SET_BY_BASH))
    return tuple((name, env.get(name)) for name in names if env.get(name) != login.get(name))


def run_all(sessions: Sessions, commands: Sequence[Command]) -> list[Outcome]:
    """Run commands in order, for a few seconds or until one fails. The first is always run.

    If the connection fails, each command that has not answered may have run.
    """
    outcomes: list[Outcome] = []
    seconds = max(command.timeout for command in commands)
    try:
        with sessions.lend() as session:
            lines = (script_for(command, session) + end("run") for command in commands)
            script = b"tracker_until=$((SECONDS + %d))\n" % _REQUEST_SECONDS + b"".join(lines)
            try:
                for reply in session.ask(script, seconds.total_seconds(), in_total=True):
                    outcomes.append(outcome_of(commands[len(outcomes)], reply))
            except SlowError:
                slow = commands[len(outcomes) :]
                for command in slow if session.interrupt() else slow[:1]:
                    silence = f"{command.program} gave no answer within {format_duration(seconds)}"
                    outcomes.append(CommandError(silence))
    except NotConnectedError as error:
        return [NotConnectedError(str(error)) for _ in commands]
    except HostDownError as error:
        outcomes += [HostDownError(str(error)) for _ in commands[len(outcomes) :]]
    return outcomes + [None] * (len(commands) - len(outcomes))


def script_for(command: Command, session: Session) -> bytes:
    """Return the line that runs a command. No variable's value gets onto any command line."""
    try:
        preparation = b"".join(_preparation(command, session.environment))
        return line("tracker_run", command.cwd, preparation, *command.argv)
    except ValueError as error:
        return line("tracker_fail", f"cannot run {command.program!r}: {error}")


def outcome_of(command: Command, reply: Reply) -> Outcome:
    status, errors = reply.status, reply.stderr
    if status in (126, 127):
        if errors.startswith(_OWN_ERROR):
            why = errors.removeprefix(_OWN_ERROR).decode(errors="replace").strip()
            return None if why == "skipped" else NotStartedError(why)
        program = re.escape(os.fsencode(command.program))
        if refusal := re.match(rb"%s/.*%s: (.*)" % (_BASH_SAYS, program), errors):
            why = refusal[1].decode(errors="replace")
            kind = TooLongError if why == "Argument list too long" else NotStartedError
            return kind(f"cannot run {command.program}: {why}")
    # Only the shell's own message tells a signal from a program that chose such a status.
    if status > _SIGNALLED and (killed := _KILLED.search(errors)):
        status, errors = _SIGNALLED - status, errors[: killed.start()]
    try:
        return result_of(command.program, status, reply.stdout, errors)
    except CommandError as error:
        return error


def _preparation(command: Command, login: Mapping[str, str]) -> Iterator[bytes]:
    """Yield the code that gives a command its input, its limits and its variables."""
    if command.stdin is not None:
        *parts, last = command.stdin.split(b"\0")
        prints = line(r"printf '%s\0'", *parts) if parts else b""
        yield b"exec < <(%s%s)\n" % (prints, line("printf %s", last))
    yield from (f"{setting}\n".encode() for setting in process_limits.setters(dict(command.limits)))
    # The server itself works in the C locale.
    for name, value in ({"LC_ALL": login.get("LC_ALL")} | dict(command.changes)).items():
        if value is None:
            yield line("unset -v", name) if _NAME.fullmatch(name) else b""
        elif _NAME.fullmatch(name) and not _OWNED_BY_BASH.fullmatch(name):
            yield line("export", f"{name}={value}")
        else:
            word = quote(f"{name}={value}")
            yield b'tracker_command=(/usr/bin/env %s "${tracker_command[@]}")\n' % word
