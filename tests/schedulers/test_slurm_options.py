import pytest

from tracker.core.errors import InputError
from tracker.jobfiles import output_patterns
from tracker.jobfiles.scripts import Script
from tracker.schedulers.slurm import options


@pytest.mark.parametrize(
    "words",
    ["-o out", "-oout", "--output=out", "--output out", "--out=out", "-vo 'out' # x", "-N2 -o out"],
)
def test_an_option_is_found_in_every_form_that_sbatch_takes(words):
    assert options.read([f"#SBATCH {words}"], [], {}) == {"output": "out"}


PBS = ["#PBS -t 1-3", "#PBS -N old -o pbs.out", "#SBATCH -J new"]


@pytest.mark.parametrize(
    ("directives", "found"),
    [
        (PBS, {"array": "1-3", "job-name": "old", "output": "pbs.out"}),
        ([*PBS, "#BSUB -e err -cwd /w"], {"job-name": "new", "error": "err", "chdir": "/w"}),
        ([*PBS, "#SBATCH --ignore-pbs"], {"job-name": "new", "ignore-pbs": ""}),
        (["#PBS --job_name=a --all_env -d /w"], {"job-name": "a", "chdir": "/w"}),
        (["#PBS -h -M '-o x' -v A -v B=1"], {"hold": "", "export": "A,B=1"}),
    ],
)
def test_other_schedulers_directives_are_read_as_sbatch_reads_them(directives, found):
    assert options.read(directives, [], {}) == found


@pytest.mark.parametrize(("commands", "counts"), [(1, True), (100, True), (101, False)])
def test_only_other_schedulers_directives_count_below_the_first_command(commands, counts):
    script = Script("job.sh", "#!/bin/sh\n" + "true\n" * commands + "#SBATCH -J a\n#PBS -N b\n")
    assert options.directive_lines(script) == ["#PBS -N b"] * counts


@pytest.mark.parametrize(
    ("written", "name"),
    [("'a\\b'", "ab"), ("a\\ b", "a b"), ("a#b", "a"), ('"a#\'b"c', "a#'bc"), ("a\\#b", "a#b")],
)
def test_words_are_split_as_sbatch_splits_them(written, name):
    assert options.read([f"#SBATCH -J {written}"], [], {}) == {"job-name": name}


def test_flags_beat_variables_which_beat_directives():
    directives, variables = ["#SBATCH -J script"], {"SBATCH_JOB_NAME": "variable"}
    assert options.read(directives, [], variables) == {"job-name": "variable"}
    assert options.read(directives, ["-Jflag"], variables) == {"job-name": "flag"}


@pytest.mark.parametrize(
    "line",
    [
        "##SBATCH -a 1-3",
        "# SBATCH -a 1-3",
        "#SBATCH -pbatch",
        "#SBATCH --wait-all-nodes=1",
        "#SBATCH -A -Jx --wckey --hold",
    ],
)
def test_look_alikes_are_not_options(line):
    assert options.read([line], [], {}).keys() <= {"partition", "account"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-HW", "--wait"),
        ("--test-only", "submit nothing"),
        ("--uid=nobody", "another user"),
        ("--wrap=true", "replace the job"),
        ("-J it's", "quotation"),
    ],
)
def test_what_would_break_the_handshake_is_refused(words, message):
    with pytest.raises(InputError, match=message):
        options.read([f"#SBATCH {words}"], [], {})


@pytest.mark.parametrize(
    ("words", "flags"),
    [
        (["--qos high"], ("--qos=high",)),
        (["-q", "high", "--exclusive"], ("-qhigh", "--exclusive")),
        (["--comment=two words"], ("--comment=two words",)),
    ],
)
def test_values_are_joined_to_their_flags(words, flags):
    assert options.as_flags(words) == flags


@pytest.mark.parametrize("words", [["other.sh"], ["--qos=high", "other.sh"], ["--"], [":"]])
def test_a_word_that_sbatch_would_run_is_refused(words):
    with pytest.raises(InputError, match="not a flag"):
        options.as_flags(words)


def expand(pattern):
    return output_patterns.expand(pattern, own_id="42", name="sim", user="ada", hosts="n[07-09],x1")


def test_output_patterns():
    assert expand("%x-%u-%N-%5j-100%%.%q") == "sim-ada-n07-00042-100%.%q"


@pytest.mark.parametrize("folder", ["/plain", "/100%job", "/back\\slash%j"])
def test_a_folders_name_is_not_a_pattern(folder):
    assert expand(output_patterns.literal(folder)) == folder
    assert expand(output_patterns.absolute("out", folder)) == f"{folder}/out"
