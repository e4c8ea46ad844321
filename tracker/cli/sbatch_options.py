"""This module defines the options that `submit` has only so that it can stand in for sbatch."""

from functools import partial

from tracker.cli.completion import DIRECTORY
from tracker.cli.help_layout import option, together

_as_in_sbatch = partial(option, section="As in sbatch (Slurm takes its other options too)")
_OPTIONS = (
    _as_in_sbatch("--wrap", metavar="CMD", help="Run this command with sh, instead of a script."),
    _as_in_sbatch(
        "-D",
        "--chdir",
        type=DIRECTORY,
        help="Run in this directory, and look for the script there first.",
    ),
    _as_in_sbatch(
        "-d",
        "--dependency",
        metavar="TYPE:ID",
        help="Wait for another job, as in afterok:1234. The id is Slurm's, as --parsable prints "
        "it. For the ids that submit prints otherwise, use --after-ok or --after-any.",
    ),
    _as_in_sbatch(
        "--parsable",
        is_flag=True,
        help="Confirm the job, and print Slurm's id for it instead of the tracker's. An array has "
        "one id.",
    ),
    _as_in_sbatch("-Q", "--quiet", is_flag=True, help="Print no id."),
    _as_in_sbatch(
        "-W",
        "wait_like_sbatch",
        is_flag=True,
        help="Wait, and exit with the highest exit code, or with 1 after any other failure.",
    ),
)

sbatch_options = together(_OPTIONS)
"""This decorator adds the options that come from sbatch to a command."""
