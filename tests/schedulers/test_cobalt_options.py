"""`#COBALT` lines and qsub's flags."""

import pytest

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.schedulers.base import NativeOptions
from tracker.schedulers.cobalt import options


def asked(*lines, **request):
    return options.interpret(Request(command="true", **request), lines)


def test_directives_are_read_in_every_spelling_that_qsub_takes():
    found = asked(
        "#COBALT -n 4 -t30 --proj=climate",
        "# A remark",
        "##COBALT -q old",
        "#SBATCH --wait",
        "#COBALT\t--jobname sim --cwd /work -h  # until Monday",
        "#COBALT --preemptable --mode script --debuglog cobalt.log",
    )
    flags = ("--nodecount=4", "--time=30", "--project=climate", "--preemptable")
    assert found == NativeOptions(options=flags, name="sim", workdir="/work", hold=True)


@pytest.mark.parametrize(
    ("line", "output", "files"),
    [
        ("", None, ("%j.output", "%j.error")),
        ("-o out", None, ("out", "%j.error")),
        ("-O run", None, ("run.output", "run.error")),
        ("", "mine", (None, None)),
    ],
)
def test_the_schedulers_default_output_can_be_chosen(line, output, files):
    request = Request(command="true", output=output)
    found = options.interpret(request, [f"#COBALT {line}"], default_files=True)
    assert (found.output, found.error) == files


@pytest.mark.parametrize("flags", [["-q", "new"], ["-q new"], ["--queue=new"], ["-qnew"]])
def test_a_flag_beats_a_directive(flags):
    assert asked("#COBALT -q old", scheduler_options=flags).options == ("--queue=new",)


@pytest.mark.parametrize(
    ("line", "output", "error"),
    [
        ("-O run", "run.output", "run.error"),
        ("-o out -O run", "out", "run.error"),
        ("-e 100%/$jobid.${jobid}.$COBALT_JOBID", None, "100%%/%j.%j.%j"),
    ],
)
def test_outputs_become_patterns(line, output, error):
    found = asked(f"#COBALT {line}")
    assert (found.output, found.error, found.options) == (output, error, ())


def test_variables_are_gathered_and_kept_from_qsub():
    found = asked(
        r"#COBALT --env A=1:P=/bin:/usr/bin --env B=x\:y\=z", scheduler_options="--env=A=2"
    )
    assert found == NativeOptions(env={"A": "2", "P": "/bin:/usr/bin", "B": "x:y=z"})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-I", "interactive"),
        ("-hI", "interactive"),
        ("--inter", "interactive"),
        ("--mode interactive", "can only be 'script'"),
        ("--mode c16", "can only be 'script'"),
        ("-u 022", "umask"),
        ("--help", "no such option: --help"),
        ("--version", "no such option"),
        ("--out x", "ambiguous option"),
        ("-t", "requires 1 argument"),
        ('--jobname "two words"', "'words\"' is neither an option"),
        ("-- ./other.sh", "'./other.sh' is neither an option"),
        ("--env A", "NAME=VALUE"),
        ("--env A=$jobid", r"use \$COBALT_JOBID"),
        (r"-o a\b$jobid", "backslash"),
    ],
)
def test_what_cannot_work_is_refused_in_both_places(line, words):
    with pytest.raises(InputError, match=words):
        asked(f"#COBALT {line}")
    with pytest.raises(InputError, match=words):
        asked(scheduler_options=line.split())


@pytest.mark.parametrize("option", ["cpus", "memory", "gpus"])
def test_a_part_of_a_node_cannot_be_asked_for(option):
    with pytest.raises(InputError, match=f"whole nodes, so it has no use for --{option}"):
        asked(**{option: 2})
