"""This module holds the descriptions that the differential suite submits."""

PROBE = """\
#!/bin/sh
for word; do echo "argument <$word>"; done
echo "directory $(pwd)"
echo "umask $(umask)"
echo "identity $(id)"
echo "stdin <$(cat)>"
ulimit -a
grep -E '^Sig(Blk|Ign)' /proc/self/status
env | sort | sed 's/^/variable /'
echo "a warning" >&2
case $1 in
    exit) exit "$2" ;;
    kill) kill -s "$2" $$ ;;
    make) mkdir -p made; cat data.txt >result.txt; echo inner >made/inner.txt ;;
    wait)
        trap 'echo "signal USR1"; exit' USR1
        trap 'echo "signal TERM"; exit' TERM
        : >"$2"
        sleep 600 &
        wait ;;
esac
"""
FILES = {"probe": PROBE, "other": PROBE, "data.txt": "some data\n", "run0/x": "", "run1/x": ""}
"""Each description is submitted in a directory with these files."""

HEAD = "executable = probe\noutput = out.$(Process)\nerror = err.$(Process)\n"
TRANSFER = "should_transfer_files = YES\ntransfer_input_files = data.txt\narguments = make\n"
WAIT = "arguments = wait ready\nshould_transfer_files = NO\n"

DESCRIPTIONS = {
    "plain": f"{HEAD}queue",
    "no-output": "executable = probe\nqueue",
    "output-alone": "executable = probe\noutput = out\nqueue",
    "quoted-arguments": f"""{HEAD}arguments = "a 'b c' ""d"" '' $(DOLLAR)HOME ProcId"\nqueue""",
    "stdin": f"{HEAD}input = data.txt\nqueue",
    "environment": f"""{HEAD}environment = "A=1 B='x y' N=$$([ProcId])"\nqueue 2""",
    "getenv-all": f"{HEAD}getenv = true\nqueue",
    "getenv-some": f"{HEAD}getenv = COLOUR\narguments = $ENV(COLOUR)\nqueue",
    "directories": f"{HEAD}initialdir = run$(Process)\nshould_transfer_files = NO\nqueue 2",
    "limits": f"{HEAD}coresize = 4096\nstack_size = 4194304\npriority = 5\nqueue",
    "log": f"{HEAD}log = job.log\nbatch_name = fit $INT(Process,%02d)\nqueue",
    "transfer": f"{HEAD}{TRANSFER}queue",
    "transfer-remaps": f"{HEAD}{TRANSFER}transfer_output_files = result.txt, made\n"
    'transfer_output_remaps = "result.txt = run0/kept.txt"\nqueue',
    "exit-code": f"{HEAD}arguments = exit 7\nqueue",
    "killed": f"{HEAD}arguments = kill KILL\nqueue",
    "removed": f"{HEAD}{WAIT}queue",
    "kill-signal": f"{HEAD}{WAIT}kill_sig = SIGUSR1\nqueue",
    "success-code": f"{HEAD}arguments = exit $$([ProcId * 3])\nsuccess_exit_code = 3\n"
    "max_retries = 0\nqueue 2",
    "retries": f"{HEAD}arguments = exit 1\nmax_retries = 1\nqueue",
    "late-macros": f"{HEAD}arguments = $$([ProcId+1]) $$([MY.procid*2]) $$(OpSys) $$(No:ProcId)"
    "\nqueue 3",
    "process-macros": f"{HEAD}next = $(ProcId) + 1\narguments = $(Process) $INT(Step,%02d) $(Row)"
    " $(ItemIndex) $INT(next,%03d) $CHOICE(Process,a,b) $(Process:9) $Fn(SUBMIT_FILE)"
    " $(SUBMIT_FILE) $(ProcessName:y)\nqueue 2",
    "condition-on-process": f"{HEAD}if $(Process)\narguments = yes\nendif\nqueue 2",
    "strings-in-expressions": f'{HEAD}arguments = "$$([strcat(""ProcId"",ProcId)])"\nqueue 2',
    "own-step": f"{HEAD}step = 5\nrow = 6\narguments = $(step) $(row)\nqueue 2",
    "expressions": f"{HEAD}size = 100 + ProcId\nrequest_memory = $(size)\n+Shard = ProcId * 2\n"
    '+Word = "ProcId"\narguments = $$([Shard]) $$([Word]) $$([RequestMemory])\nqueue 2',
    "remove-if-held": f"{HEAD}periodic_remove = JobStatus == 5\nqueue",
    "remove-by-attribute": f"{HEAD}+PeriodicRemove = HoldReasonCode > 0\n"
    "periodic_release = true\nperiodic_hold = false\nqueue",
    "count-of-holds": f"{HEAD}periodic_remove = NumHolds > 0\n"
    "arguments = $$([NumHolds ?: 0])\nqueue",
    "block": f"{HEAD}note @=end\nqueue 5\nif this\n@end\nperiodic_remove @=x\nJobStatus == 5 &&\n"
    "true\n@x\nqueue",
    "several-queues": f"{HEAD}arguments = first $(Step)\nqueue 2\n"
    "arguments = second $(Process) $(Step)\nqueue\narguments = never",
    "several-programs": "executable = probe\noutput = a.$(Process)\nqueue\n"
    "executable = other\noutput = b.$(Process)\nqueue",
    "items": "executable = probe\noutput = $(Item).$(Step)\narguments = $(Process) $(Row)\n"
    "queue 2 in [1:] (a, b c)",
    "table": f"{HEAD}queue word, arguments from (\nx 1 2\n# no\nqueue $(word) $(Process)\n)",
    "conditions": f"{HEAD}n = 1\nif defined m\nqueue 9\nelse\narguments = yes\nendif\nqueue $(n)+1",
}
