"""This module lists the scripts that are run through both sbatch and the tracker.

In a case's texts, `@PROBE@` stands for the command that records what the script was given, `@HERE@`
for the submitter's directory, and `@EARLIER@` for the id of a job that ends after all are queued.
"""

import signal
import sys
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Case:
    text: str
    path: str = "job.sh"
    """The script is stored under this path, and submitted by it unless `called` is set."""
    called: str | None = None
    arguments: tuple = ()
    flags: tuple = ()
    """Both sbatch and the tracker get these flags."""
    tracker_flags: tuple | None = None
    """If these are given, the tracker gets them in place of `flags`."""
    variables: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    """These files exist before the submission. A name that ends with a slash is a directory."""
    shell: str | None = None
    """This bash command runs the submit command, which it finds in `"$@"`."""
    edited: bool = False
    """If this is true, the script is overwritten as soon as it has been submitted."""
    cluster: str = "scheduler-output"
    """This cluster has `default_output = "scheduler"`, and `state-output` has the default."""
    runs: bool | None = True
    """This says whether the script runs under sbatch, so that no case is empty by accident.

    None means that this depends on Slurm's release.
    """
    waits_for: str | None = None
    """A job that is not meant to start is compared once squeue gives this reason."""
    modes: tuple = ("unwrapped", "wrapped")
    refusal: str | None = None
    """sbatch takes this script, but `tracker submit` refuses it with these words."""


def bash(*directives, then="", interpreter="/bin/bash", **options):
    """Return a case whose script has these directives, runs the probe, and `then` runs more."""
    lines = [line if line.startswith("#") else f"#SBATCH {line}" for line in directives]
    return Case("\n".join([f"#!{interpreter}", *lines, "@PROBE@", then, ""]), **options)


def python(*directives, then="", **options):
    lines = [f"#!{sys.executable} -IS", *(f"#SBATCH {line}" for line in directives)]
    return Case("\n".join([*lines, "import os", "os.system('exec @PROBE@')", then, ""]), **options)


def signalled(*scancels, directives=()):
    """Return a case whose script runs `scancel` on itself with each of these sets of options."""
    body = Path(__file__).with_name("slurm_signals.py").read_text()
    return python(*directives, then=body, arguments=scancels)


def after(command):
    return f'{command}; exec "$@"'


_UNCATCHABLE = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
# Slurm reads these as requests to suspend or resume, and the kernel lets one cancel another.
_JOB_CONTROL = {signal.SIGCONT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_SIGNALS = [*sorted(set(range(1, 32)) - _UNCATCHABLE - _JOB_CONTROL), 34, 40, 64]
_SUB = {"sub/": ""}
_OLD_OUTPUT = {"out.txt": "from an earlier job\n", "err.txt": "from an earlier job\n"}
_LOW_LIMITS = after("ulimit -Sn 500 -Ss 5000 -Sc 7 -St 9000 -Sf 800000 -Sl 32")
_OTHER_GROUP = 'exec sg users -c "${*@Q}"'
_MAKE_FILES = "touch made; mkdir made.d"

SCRIPTS = {
    "bare": bash(),
    "arguments": bash(arguments=("two words", "", "--time=5", "$HOME `id` 'q\"", "a\nb", "é", "*")),
    "sh": bash(interpreter="/bin/sh"),
    "interpreter-with-flag": bash(interpreter="/bin/bash -eu", then="false; touch unreached"),
    "interpreter-through-env": bash(interpreter="/usr/bin/env bash"),
    "interpreter-missing": bash(interpreter="/no/such/shell", runs=False),
    "python": python(path="job.py", arguments=("-x", "y z")),
    "perl": Case("#! /usr/bin/perl -w\n#SBATCH -c 2\nsystem('exec @PROBE@');\nexit 4;\n"),
    "script-elsewhere": bash(path="sub dir/my job.sh"),
    "script-by-absolute-path": bash(called="@HERE@/job.sh"),
    "script-through-link": bash(
        path="sub/real.sh", called="ln.sh", shell=after("ln -s sub/* ln.sh")
    ),
    "script-on-path": bash(
        path="bin/job.sh",
        called="job.sh",
        shell=after("PATH=$PWD/bin:$PATH"),
    ),
    "script-in-chdir": bash(
        path="sub/job.sh", called="job.sh", flags=("-D", "sub"), files={"job.sh": "no"}
    ),
    "script-edited-later": bash("-c 2", edited=True),
    "script-as-slurm-has-it": bash(then='scontrol write batch_script "$SLURM_JOB_ID" - >held.sh'),
    "script-reads-itself": bash(then='cat "$0" >copy.sh'),
    "steps": bash("-n 2", then="srun bash -c 'echo $COLOUR $(umask) $PWD >step$SLURM_PROCID'"),
}

ENDS = {
    "exit-3": bash(then="exit 3"),
    "exit-137": bash(then="exit 137"),
    "exit-255": bash(then="exit 255"),
    "killed-by-term": bash(then="kill -TERM $$"),
    "killed-by-kill": bash(then="kill -KILL $$"),
    "killed-by-segv": bash(then="ulimit -c 0; kill -SEGV $$"),
    "leaves-a-process": bash(then="sleep 600 &"),
    "requeued": bash(
        "--requeue",
        then="[[ $SLURM_RESTART_COUNT ]] || { scontrol requeue $SLURM_JOB_ID; exec sleep 600; }",
    ),
    "no-requeue": bash("--no-requeue"),
}

SIGNALS = {
    "signals-to-batch": signalled(*(f"--batch --signal={number}" for number in _SIGNALS)),
    "signals-to-all": signalled(*(f"--full --signal={name}" for name in ("USR1", "HUP", "40"))),
    "signal-cont": signalled("--batch --signal=CONT"),
    "signal-in-array": signalled("--batch --signal=USR2", directives=["--array=4"]),
    "signal-before-time-limit": signalled(directives=["--time=60", "--signal=B:USR1@300"]),
    "signal-untrapped": python(
        then="os.system('scancel -b -s USR1 $SLURM_JOB_ID'); import time; time.sleep(120)"
    ),
    "cancelled": signalled(""),
}

DIRECTIVES = {
    "resources": bash("-N 1 -n 2 -c 3", "--mem=100M --time=1-2:03:04", "-p main"),
    "layout": bash(
        "--ntasks-per-node=2 --ntasks-per-core=1 --threads-per-core=1 --mem-per-cpu=10",
        "--distribution=cyclic --overcommit --mincpus=2 --contiguous --spread-job",
    ),
    "placement": bash(
        "--constraint=fast --nodelist=node1 --licenses=solver:1 --oversubscribe --no-kill",
        "--switches=1@1 --use-min-nodes --wait-all-nodes=1 --hint=nomultithread --mem-bind=none",
    ),
    "bookkeeping": bash(
        "--account=physics --qos=normal --wckey=key --mail-type=END,FAIL --mail-user=nobody",
        "--acctg-freq=task=10 --profile=none --deadline=now+1day --time=10 --begin=now+2",
    ),
    "several-partitions": bash("--partition=short,main --time=20"),
    "comment": bash('--comment="two words"'),
    # These jobs wait, since one that starts at once may end before its priority is set again.
    "priority": bash("--priority=777 -N 1 -b now+1day", runs=False, waits_for="BeginTime"),
    "priority-of-array": bash(
        "--priority=TOP --array=1-2 -N 1 -b now+1day", runs=False, waits_for="BeginTime"
    ),
    "nice": bash("--nice=50"),
    "dependency": bash("--dependency=afterok:@EARLIER@ --kill-on-invalid-dep=yes"),
    "singleton": bash("--dependency=singleton --job-name=alone"),
    "quiet": bash("--quiet"),
    "verbose": bash("--verbose --parsable"),
    "hold": bash("--hold --time=9 --time-min=5", runs=False, waits_for="JobHeldUser"),
    # Each component needs a node of its own, so this job could never start in the sandbox.
    "hetjob": bash(
        "-N 1 -n 1 -J first -o het.txt -b now+1day",
        "hetjob",
        "-N 1 -n 1 --mem=5 -J second -b now+1day",
        runs=False,
        waits_for="BeginTime",
    ),
    "wait": bash("--wait", refusal="would block the tracker"),
    "unknown-option": bash("--no-such-option", runs=False),
    "unknown-partition": bash("--partition=nope", runs=False),
}

SYNTAX = {
    "quotes": bash("--job-name='a \"b\" #c' # --time=1", '--output="my out.txt"'),
    "backslashes": bash(r"--job-name='a\b' --output=c\#d.txt"),
    "hash-inside-word": bash("--job-name=a#b --time=7"),
    "odd-name": bash("--job-name='a/b %j é' -o out.txt"),
    "no-expansion": bash("--output=$HOME~`id`.txt --job-name=$USER"),
    "abbreviations": bash("--job=short --out out.txt --err=err.txt --chd=sub", files=_SUB),
    "joined-letters": bash("-OJjoined -oout.txt", "#SBATCH-c2"),
    "value-on-next-line": bash("--job-name", "later"),
    "value-like-a-flag": bash("--mail-user -Jx --wckey --hold"),
    "last-one-wins": bash("-J one -o one.txt", "-J two -o two.txt"),
    "not-directives": bash("##SBATCH -J no", "# SBATCH -J no", "#\n #SBATCH -J no\n\n#SBATCH -c 2"),
    "below-first-command": bash(then="#SBATCH -J no -o no.txt --array=1-2"),
    "old-marker": bash("#SLURM -J old -o out.txt"),
    "pbs": bash("#PBS -N name -o out.txt -e err.txt", "#PBS -l walltime=00:10:00,mem=50mb -p 9"),
    "pbs-below-first-command": bash(then="#PBS -N late -o out.txt -l walltime=00:10:00"),
    "pbs-too-far-down": bash(then=":\n" * 101 + "#PBS -N late -o out.txt"),
    "pbs-beats-sbatch": bash("#PBS -N pbs -o pbs.txt", "-J slurm -o slurm.txt"),
    "pbs-array": bash("#PBS -J 1-3:2"),
    "pbs-umask-and-variables": bash("#PBS -W umask=0027 -v COLOUR,SIZE=9", then=_MAKE_FILES),
    "pbs-directory": bash("#PBS -d sub -N name", files=_SUB, runs=None),
    "pbs-ignored": bash("--ignore-pbs", "#PBS -N no -o no.txt -J 1-2", "#BSUB -e no.err"),
    "pbs-ignored-by-flag": bash(
        "#PBS -N no -o no.txt",
        flags=("--ignore-pbs",),
        tracker_flags=("--scheduler-option=--ignore-pbs",),
    ),
    "pbs-ignored-by-variable": bash("#PBS -N no -o no.txt", variables={"SBATCH_IGNORE_PBS": "1"}),
    "bsub": bash("#BSUB -J name -o out.txt -cwd sub", then="#BSUB -n 2 -W 10", files=_SUB),
    "bsub-hides-pbs": bash("#PBS -N no -o no.txt", "#BSUB -e err.txt"),
}

FILES = {
    "default-output": bash(cluster="state-output"),
    "default-output-of-array": bash("--array=1-2", cluster="state-output"),
    "error-only": bash("--error=err.txt", files=_OLD_OUTPUT),
    "named-output": bash("-o out.txt -e err.txt", files=_OLD_OUTPUT, cluster="state-output"),
    "append": bash("-o out.txt -e err.txt --open-mode=append", files=_OLD_OUTPUT),
    "truncate": bash("--open-mode=truncate"),
    "discarded-output": bash("-o /dev/null -e err.txt"),
    "output-fields": bash("-J name -o %x-%j-%u-%n-%t-%%-%9j.txt -e %J-%s-%A-%a.txt"),
    "output-host": bash("-o out-%N.txt"),
    "output-unknown-field": bash("-o %q-%j.txt"),
    "output-escaped": bash(r"-o a\\%j.txt"),
    "output-none": bash("-o none -e NONE"),
    "output-with-tilde": bash("-o ~/out.txt", files={"~/": ""}),
    "output-directory-missing": bash("-o new/%j/out.txt", runs=None),
    "output-moved": bash(then='mv "slurm-$SLURM_JOB_ID.out" moved.txt'),
    "input": bash("--input=in.txt", files={"in.txt": "one\ntwo\n"}),
    "submitters-stdin": bash(shell='echo not for the job | env "$@"'),
    "submitters-descriptor": bash(shell=after("exec 7</dev/null")),
    "chdir": bash("-D sub -o out.txt -i in.txt", files={"sub/in.txt": "in sub\n", "in.txt": "no"}),
    "chdir-absolute": bash("--chdir=@HERE@/sub/../sub/", files=_SUB),
    "chdir-by-flag": bash(flags=("--chdir=@HERE@/sub",), called="@HERE@/job.sh", files=_SUB),
    "directory-through-link": bash(
        path="sub/job.sh", called="job.sh", shell=after("ln -s sub ln; cd ln")
    ),
    "directory-with-spaces": bash(path="a b/job.sh", called="job.sh", shell=after("cd a?b")),
}

ARRAYS = {
    "array-step": bash("--array=0-20:10"),
    "array-list": bash("-a 7,1-2 -o %A_%a_%3a_%j.txt"),
    "array-uneven-step": bash("--array=1-9:5%2"),
    "array-even-list": bash("--array=2,4,6"),
    "array-one-with-step": bash("--array=3-4:5"),
    "array-limit": bash("--array=1-3%1"),
    "array-modulo": bash("--array=12,25 -o out-%a-%b.txt"),
    "array-exits": bash("--array=0-1", then="exit $SLURM_ARRAY_TASK_ID", arguments=("a b",)),
    "array-input": bash("--array=1-2 -i in%a", files={"in1": "one", "in2": "two"}),
    "array-by-variable": bash("--array=1-9", variables={"SBATCH_ARRAY_INX": "2-4:2"}),
    "array-by-flag": bash(flags=("--array=1-6:3",)),
    "array-too-large": bash("--array=60000", runs=False),
}

ENVIRONMENT = {
    "odd-variables": bash(
        variables={
            "LINES_OF_TEXT": "one\ntwo",
            "EMPTY": "",
            "not.a-name": "x",
            "BASH_FUNC_greet%%": "() {  echo hello\n}",
            "NOT_UTF8": "\udcff",
            "TMPDIR": "@HERE@",
            "IFS": ":",
            "PS1": "$ ",
            "OLDPWD": "/usr",
            "SHLVL": "3",
            "_": "/usr/bin/submit",
        },
        then="greet",
    ),
    "bash-env": bash(variables={"BASH_ENV": "@HERE@/rc"}, files={"rc": "echo read >>rc.log\n"}),
    "shell-options": bash(variables={"SHELLOPTS": "errexit:noclobber:nounset"}),
    "no-locale": bash(shell=after("unset LANG")),
    "from-inside-a-job": bash(
        variables={
            "SLURM_JOB_ID": "5",
            "SLURM_ARRAY_TASK_ID": "6",
            "SLURM_NTASKS": "7",
            "SLURM_RESTART_COUNT": "2",
        }
    ),
    "export-all": bash("--export=ALL"),
    "export-none": bash("--export=NONE"),
    "export-nil": bash("--export=NIL"),
    "export-list": bash("--export=COLOUR,SIZE=9,UNSET"),
    "export-all-and-more": bash("--export=ALL,COLOUR=red,SIZE=9"),
    "export-name-like-all": bash("--export=ALLOWED=1"),
    "export-by-flag": bash("--export=NONE", flags=("--export=COLOUR",)),
    "export-by-variable": bash(variables={"SBATCH_EXPORT": "NONE"}),
    "export-in-array": python("--export=COLOUR --array=1"),
    "export-file": bash("--export-file=vars", files={"vars": "SIZE=9\0TEXT=a b\0"}),
    "get-user-env": bash("--get-user-env"),
    "input-variables": bash(
        "-J no -o no.txt -p main -t 99",
        variables={
            "SBATCH_JOB_NAME": "name",
            "SBATCH_OUTPUT": "out.txt",
            "SBATCH_ERROR": "err.txt",
            "SBATCH_INPUT": "in.txt",
            "SBATCH_OPEN_MODE": "append",
            "SBATCH_PARTITION": "short",
            "SBATCH_TIMELIMIT": "5",
            "SBATCH_ACCOUNT": "physics",
            "SBATCH_MEM_PER_NODE": "20",
            "SBATCH_CONSTRAINT": "fast",
            "SBATCH_NO_REQUEUE": "1",
            "SBATCH_DISTRIBUTION": "block",
            "SBATCH_OVERCOMMIT": "1",
            "SBATCH_WCKEY": "key",
            "SBATCH_DEBUG": "1",
        },
        files=_OLD_OUTPUT | {"in.txt": "text"},
    ),
    "clusters": bash("--clusters=sandbox"),
    "flags-beat-the-rest": bash(
        "-J no -c 5 -t 99 --mem=1",
        variables={"SBATCH_JOB_NAME": "nor", "SBATCH_TIMELIMIT": "98"},
        flags=("-Jname", "-c2", "-n2", "-N1", "-t5", "--mem=30M", "-pshort", "-oout", "-eerr"),
        tracker_flags=(
            *("--name=name", "--cpus=2", "--ntasks=2", "--nodes=1", "--time=5", "--memory=30M"),
            *("--partition=short", "--output=out", "--error=err"),
        ),
    ),
    "sbatch-spellings": bash(
        "-J no -c 5 -t 99 --mem=1",
        flags=(
            *("--job", "name", "-sc2", "-N", "1-1", "-t", "4:30", "--mem", "2049K", "--part=short"),
            *("-o", "none", "-eerr", "--nice=5", "-k", "--comment", "-p x", "--ntasks-per-n=2"),
        ),
        arguments=("--time=1", "-H"),
    ),
    "required-line": bash(tracker_flags=("--require-line=on stdout",)),
}

SUBMITTERS = {
    "umask": bash(shell=after("umask 027"), then=_MAKE_FILES),
    "umask-by-variable": bash(variables={"SLURM_UMASK": "0002"}, then=_MAKE_FILES),
    "limits": bash(shell=_LOW_LIMITS),
    "propagate-some": bash("--propagate=NOFILE,STACK", shell=_LOW_LIMITS),
    "propagate-none": bash("--propagate=NONE", shell=_LOW_LIMITS),
    # Slurm starts root's job with a real group that differs from its effective one. The C library
    # then hides TMPDIR from the wrapper, so the wrapped job is compared before it starts.
    "group": bash(shell=_OTHER_GROUP, then=_MAKE_FILES, modes=("unwrapped",)),
    "group-on-hold": bash("--hold", shell=_OTHER_GROUP, runs=False, waits_for="JobHeldUser"),
    "niceness": bash(shell='exec nice -n 2 "$@"'),
}

CASES = SCRIPTS | ENDS | SIGNALS | DIRECTIVES | SYNTAX | FILES | ARRAYS | ENVIRONMENT | SUBMITTERS
