# shellcheck shell=bash disable=SC2154,SC2064
# This script runs the job, passes signals on to it, and records in an exit file how it ended.
#
# The script needs bash, because other shells drop exported functions such as `module`. It runs
# with -p, so that those functions and BASH_ENV reach the job without changing what happens here.
# `tracker_enter` and `tracker_exec` come from system/exec.sh, which is put above this text.

unset TMOUT POSIXLY_CORRECT FUNCNEST # Bash obeys these despite -p. The job gets them back.

# Schedulers end a job, or warn of its end, with these signals, so the exit file records them.
tracker_noted=(HUP INT QUIT TERM USR1 USR2 ALRM URG XCPU)
tracker_signals=("${tracker_noted[@]}" ILL TRAP ABRT BUS FPE SEGV PIPE STKFLT CONT TSTP TTIN TTOU
    XFSZ VTALRM PROF WINCH IO PWR SYS {34..64})

# Traps use the next two functions, so they start no process: bash 4 can hang if a trap does.
tracker_clock() { printf -v tracker_now '%(%s)T' -1 && tracker_now=${EPOCHREALTIME:-$tracker_now}; }
tracker_note() {
    tracker_clock
    printf '%s\n' "started=$tracker_started" "written=$tracker_now" "host=$HOSTNAME" \
        "status=$tracker_status" "killed=$tracker_killed" "signal=$tracker_signal" \
        "id=$SLURM_JOB_ID" "failure=$tracker_failure" >"${1:-$tracker_exit_file}"
}

# Call the function $1 with the signal's name whenever a signal arrives.
tracker_trap() {
    for tracker_name in "${tracker_signals[@]}"; do trap "$1 $tracker_name" "$tracker_name"; done
}

tracker_receive() {
    if [[ ! $tracker_job ]]; then
        tracker_early+=("$1")
    elif kill -0 "$tracker_relay_pid"; then
        echo "$1 $tracker_job" >&"$tracker_to_relay"
    else
        kill -s "$1" "$tracker_job"
    fi
    if [[ " ${tracker_noted[*]} " == *" $1 "* ]]; then tracker_signal=$1 && tracker_note; fi
}

# Read the signals that the wrapper received, and send each to the job unless the job has it too.
# Bash cannot see whom a signal was sent to. But this function runs in a process of its own, and a
# signal that also arrives here was sent to the process group or to all of the job's processes.
tracker_relay() {
    local -A tracker_count tracker_when
    tracker_trap tracker_witness
    while kill -0 $$; do
        read -r tracker_name tracker_pid || { tracker_pause; continue; }
        tracker_job=$tracker_pid
        [[ $tracker_name == 0 ]] && continue # A pause now would outlive a short job.
        # A sender that signals the processes one by one may not have come to this one yet.
        tracker_witnessed "$tracker_name" || read -rt 0 || tracker_pause
        if tracker_witnessed "$tracker_name"; then
            ((tracker_count[$tracker_name]--))
            kill -s "$tracker_name" -- "-$tracker_job" # The job may have a group of its own.
        else
            kill -s "$tracker_name" "$tracker_job"
        fi
    done
    kill -s KILL "$tracker_job" # The wrapper was killed by a signal that it cannot catch.
}
tracker_witness() {
    tracker_witnessed "$1" || tracker_count[$1]=0
    ((tracker_count[$1]++, tracker_when[$1] = SECONDS))
}
tracker_witnessed() { ((tracker_count[$1] > 0 && SECONDS - tracker_when[$1] < 5)); }

# Bash can overlook signals while it waits for a command, but not while it reads.
tracker_pause() { read -r < <(trap '' "${tracker_signals[@]}"; command -p sleep 0.1); }

# Load the submitter's variables and open the output files, for a scheduler that does neither.
tracker_settle_in() {
    source "$tracker_environment" || tracker_give_up environment
    if [[ $tracker_afresh ]]; then
        builtin : >"$tracker_output" 2>"$tracker_error" || tracker_give_up output
    fi
    command exec >>"$tracker_output" 2>>"$tracker_error" || tracker_give_up output
}
tracker_give_up() { builtin echo "failure $1" >&"$tracker_pipe"; builtin exit 125; }

# Record the present sizes of the output and error files, so that --require-line skips old lines.
tracker_measure() {
    command -p stat -L -c %s /dev/fd/3 /dev/fd/4 >"$tracker_exit_file.sizes"
} 3>&1 4>&2 2>/dev/null

# Run the job as a child, and print its pid and its status to a pipe. The job cannot simply run in
# the background: when a signal interrupts `wait` just as the job ends, bash loses its status.
tracker_parent() {
    trap : "${tracker_signals[@]}" 2>/dev/null
    exec {tracker_to_relay}>&-
    (
        echo "pid $BASHPID"
        exec {tracker_pipe}>&1
        exec >&"$tracker_stdout" 2>&"$tracker_stderr" {tracker_stdout}>&- {tracker_stderr}>&-
        [[ $tracker_environment ]] && tracker_settle_in
        command exec {tracker_pipe}>&-
        [[ $tracker_measured ]] && tracker_measure
        tracker_exec
    )
    echo "status $?"
}

tracker_run() {
    local tracker_word tracker_value tracker_notice
    exec {tracker_to_relay}> >(tracker_relay >/dev/null)
    tracker_relay_pid=$!
    # From bash 5.2, SIGWINCH interrupts `read` only if that has a timeout. This one is 30 years.
    ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 502)) && local TMOUT=999999999
    shopt -s lastpipe
    tracker_parent 2>&1 | while read -r tracker_word tracker_value; do
        case $tracker_word in
            pid)
                tracker_job=$tracker_value
                echo "0 $tracker_job" >&"$tracker_to_relay"
                for tracker_name in "${tracker_early[@]}"; do kill -s "$tracker_name" "$tracker_job"; done
                ;;
            failure) tracker_failure=$tracker_value ;;
            status) tracker_status=$tracker_value && break ;;
            *) tracker_notice=1 ;; # Bash says "Killed" for SIGKILL, and nothing for `exit 137`.
        esac
    done
    tracker_job='' tracker_status=${tracker_status:-137}
    kill -s KILL "$tracker_relay_pid" && wait "$tracker_relay_pid"
    [[ $tracker_notice ]] && ((tracker_status > 128)) && tracker_killed=1
}

if [[ ! $tracker_runs ]]; then
    tracker_runs=0
    while [[ -e $tracker_exit_files-$tracker_runs ]]; do ((++tracker_runs)); done
fi
tracker_exit_file=$tracker_exit_files-$tracker_runs

exec {tracker_stdout}>&1 {tracker_stderr}>&2 2>/dev/null
tracker_early=() tracker_failure=''

tracker_clock
tracker_started=$tracker_now tracker_job='' tracker_status='' tracker_killed='' tracker_signal=''
tracker_trap tracker_receive

tracker_note
if tracker_enter "$tracker_workdir" 2>&"$tracker_stderr"; then
    tracker_run
else
    tracker_status=125 tracker_failure=workdir
fi
trap '' "${tracker_signals[@]}" # No signal may end the commands that write the status.
tracker_note "$tracker_exit_file.new" && command -p mv -f "$tracker_exit_file"{.new,}
# Leave a hint, so that a tracker that waits for this job polls now. It makes the file if it does.
[[ -f $tracker_hints ]] && echo "${tracker_exit_files##*/exit-}" >>"$tracker_hints"

if [[ $tracker_killed ]]; then # Die of the same signal, so that the scheduler records it.
    tracker_name=$((tracker_status - 128))
    ulimit -c 0
    trap - "$tracker_name"
    kill -n "$tracker_name" $$
    [[ -x /bin/kill ]] && exec /bin/kill "-$tracker_name" $$ # Bash itself ignores SIGQUIT.
fi
[[ " $tracker_reserved " == *" $tracker_status "* ]] && exit $((tracker_status + 128))
exit "$tracker_status"
