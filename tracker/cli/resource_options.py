"""This module defines the options by which commands ask for resources.

Each has sbatch's spellings beside the tracker's own, and is passed to the command under the name
that it has in a `Request`.
"""

from functools import partial

from tracker.cli.help_layout import option, together

SECTION = "Cluster and resources"

_resource = partial(option, section=SECTION)
_OPTIONS = (
    _resource("-p", "--partition", metavar="NAME", help="Submit to this partition or queue."),
    _resource("-A", "--account", metavar="NAME", help="Charge this account."),
    _resource("-N", "--nodes", metavar="N", help="Request N nodes."),
    _resource("-n", "--ntasks", metavar="N", help="Request N tasks, such as MPI ranks."),
    _resource(
        "-c", "--cpus", "--cpus-per-task", "cpus", metavar="N", help="Request N CPUs for each task."
    ),
    _resource("-G", "--gpus", metavar="[TYPE:]N", help="Request N GPUs for the whole job."),
    _resource(
        "--memory",
        "--mem",
        "memory",
        metavar="SIZE",
        help="Request this much memory on each node, such as 4G. A bare number is megabytes.",
    ),
    _resource(
        "-t",
        "--time",
        metavar="LIMIT",
        help="Set the time limit, such as 90m or 01:30:00. A bare number is minutes.",
    ),
    _resource(
        "--scheduler-option",
        multiple=True,
        metavar="FLAG",
        help="Pass any other option to the scheduler, such as --qos=high. Repeatable.",
    ),
)

resource_options = together(_OPTIONS)
"""This decorator adds the resource options to a command."""
