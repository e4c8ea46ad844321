"""This module lists sbatch's options, and reads each of the ways in which they can be written.

The list covers Slurm 22.05 to 26.05. An sbatch that lacks one of them refuses it in its own words.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_USAGE = """
    -A --account=  --acctg-freq=  -a --array=  --batch=  --bb=  --bbf=  -b --begin=  -D --chdir=
    --cluster-constraint=  -M --clusters=  --comment=  --consolidate-segments  -C --constraint=
    --container=  --container-id=  --context=  --contiguous  -S --core-spec=  --cores-per-socket=
    --cpu-freq=  --cpus-per-gpu=  -c --cpus-per-task=  --deadline=  --delay-boot=  -d --dependency=
    -m --distribution=  -e --error=  -x --exclude=  --exclusive[=]  --export=  --export-file=
    --external  --extra=  -B --extra-node-info=  --get-user-env[=]  --gid=  --gpu-bind=  --gpu-freq=
    -G --gpus=  --gpus-per-node=  --gpus-per-socket=  --gpus-per-task=  --gres=  --gres-flags=
    -h --help  --hint=  -H --hold  --ignore-pbs  -i --input=  -J --job-name=  --kill-on-invalid-dep=
    -L --licenses=  --mail-type=  --mail-user=  --mcs-label=  --mem=  --mem-bind=  --mem-per-cpu=
    --mem-per-gpu=  --mem-update=  --mincpus=  --network=  --nice[=]  -k --no-kill[=]  --no-requeue
    -F --nodefile=  -w --nodelist=  -N --nodes=  -n --ntasks=  --ntasks-per-core=  --ntasks-per-gpu=
    --ntasks-per-node=  --ntasks-per-socket=  --ntasks-per-tres=  --oom-kill-step[=]  --open-mode=
    -o --output=  -O --overcommit  -s --oversubscribe  --parsable  -p --partition=  --power=
    --prefer=  --priority=  --profile=  --propagate[=]  -q --qos=  -Q --quiet  --reboot
    --requeue[=]  --reservation=  --resources=  --resv-ports[=]  --runtime=  --segment=  --signal=
    --sockets-per-node=  --spread-job  --spread-segments  --stepmgr  --switches=  --tasks-per-node=
    --test-only  --thread-spec=  --threads-per-core=  -t --time=  --time-min=  --tmp=  --tres-bind=
    --tres-per-task=  --uid=  --usage  --use-min-nodes  -v --verbose  -V --version  -W --wait
    --wait-all-nodes=  --wckey=  --wrap=
"""
"""An option that ends in `=` needs a value. After `[=]`, a value counts only if it is joined on."""


class Option(NamedTuple):
    name: str
    letter: str
    """The letter is empty if the option has no short form."""
    needs_value: bool
    takes_value: bool


class Given(NamedTuple):
    """A `Given` is one option as somebody wrote it."""

    flag: str
    """This is the flag without its value, such as `-p` or `--part`."""
    option: Option | None
    """This is None if sbatch has no such option, or several that start in this way."""
    value: str | None


OPTIONS = {
    name: Option(name, letter, needs_value=mark == "=", takes_value=bool(mark))
    for letter, name, mark in re.findall(r"(?:-(\w) )?--([\w-]+)(\S*)", _USAGE)
}
_BY_LETTER = {option.letter: option for option in OPTIONS.values()}
_BY_NAME = OPTIONS | {"cluster": OPTIONS["clusters"]}


def read_word(word: str, rest: Iterator[str]) -> Iterator[Given]:
    """Yield the options in one word, such as `--time=5` or `-Hpshort`.

    If the last of them needs a value and has none, the next word is taken from `rest`.
    """
    if word.startswith("--"):
        flag, equals, value = word.partition("=")
        yield _with_value(flag, _find(flag[2:]), value if equals else None, rest)
    elif word.startswith("-"):
        for end, letter in enumerate(word[1:], start=2):
            option = _BY_LETTER.get(letter)
            if option and not option.takes_value:
                yield Given(f"-{letter}", option, None)
            else:
                yield _with_value(f"-{letter}", option, word[end:] or None, rest)
                return


def _find(name: str) -> Option | None:
    """Return the option that has this name, or else the only one whose name starts with it."""
    if name in _BY_NAME:
        return _BY_NAME[name]
    matches = [option for option in OPTIONS.values() if option.name.startswith(name)]
    return matches[0] if len(matches) == 1 else None


def _with_value(flag: str, option: Option | None, joined: str | None, rest: Iterator[str]) -> Given:
    takes_next = joined is None and option is not None and option.needs_value
    return Given(flag, option, next(rest, None) if takes_next else joined)
