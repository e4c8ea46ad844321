"""Makes up the result of a command."""

from tracker.system.shell import Result


def printed(program, status, stdout, stderr):
    return Result(program, status, stdout.encode(), stderr)
