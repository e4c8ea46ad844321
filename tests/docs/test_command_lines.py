"""Each `tracker ...` in the manual is one that the command takes, whether or not it can be run."""

import re
import shlex
from itertools import takewhile

import click
import pytest

from tests.support.manual import EXAMPLES, PAGES, each, page, prose
from tracker.cli.main import tracker

CALL = re.compile(r"(?:^ *|\$\(|[$|&;] |exec |bin/)tracker ((?:\\\n|.)*)", re.MULTILINE)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
SHELL_LIKE = {"sh", "bash", "zsh", "fish", "console", "crontab", "ini"}


def calls(script):
    """The arguments of each, up to the next thing that is the shell's."""
    for rest in CALL.findall(re.sub(r" \d>", " >", script)):
        words = shlex.shlex(rest.replace("\\\n", ""), posix=True, punctuation_chars=True)
        words.whitespace_split = True
        yield list(takewhile(lambda word: word.strip("();<>|&"), words))


def parse(words, command=tracker):
    """As for a real call, but nothing is run."""
    with command.make_context(command.name, list(words)) as context:
        if isinstance(command, click.Group):
            _, rest, _ = command.make_parser(context).parse_args(list(words))
            _, inner, arguments = command.resolve_command(context, rest)
            parse(arguments, inner)


def flags_of(command):
    options = (it for it in command.params if isinstance(it, click.Option) and not it.hidden)
    flags = (flag for option in options for flag in (*option.opts, *option.secondary_opts))
    return {flag for flag in flags if flag.startswith("--")}


def commands(group=tracker):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from ((f"{name} {inner}", it) for inner, it in commands(command))
        else:
            yield name, command


def check_outline(line):
    """For a synopsis or a mention, which may have placeholders and leave out what is required."""
    words = re.sub(r"^tracker( \[?--config FILE\]?| \[?--debug\]?)* ?", "", line)
    if words.startswith(("COMMAND", "--version")):
        return
    names = re.match(r"db [a-z-]+|[a-z-]+( \| [a-z]+)*", words)[0]
    for name in names.split(" | "):
        assert set(FLAG.findall(words)) <= flags_of(dict(commands())[name]), line


def test_every_call_in_an_example_parses():
    scripts = [it.text for it in EXAMPLES if it.language in SHELL_LIKE]
    found = [words for script in scripts for words in calls(script)]
    assert ["run", "--once"] in found
    for words in found:
        parse(words)


@pytest.mark.parametrize("line", ["tracker statz", "tracker db prune", "x=$(tracker list --al)"])
def test_a_wrong_call_would_be_noticed(line):
    (words,) = calls(line)
    with pytest.raises(click.UsageError):
        parse(words)


@each("text", having="tracker ")
def test_a_synopsis_has_real_commands_and_options(example):
    for line in example.text.splitlines():
        check_outline(line)


@pytest.mark.parametrize("name", PAGES)
def test_the_text_mentions_real_commands_and_options(name):
    for mention in re.findall(r"`(tracker\s[^`]+)`", prose(name)):
        check_outline(" ".join(mention.split()))


def test_every_command_and_option_is_in_the_manual():
    manual = "".join(map(page, PAGES))
    for name, command in commands():
        assert re.search(rf"(`|tracker |\| ){name}\b", manual), name
        assert flags_of(command) <= set(FLAG.findall(manual)), name
