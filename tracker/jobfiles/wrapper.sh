# shellcheck shell=bash disable=SC2154,SC2064
# This script runs the job, passes signals on to it, and records in an exit file how it ended.
#
# The script needs bash, because other shells drop exported functions such as `module`. It runs
# with -p, so that those functions and BASH_ENV reach the job without changing what happens here.

tracker_signals=(HUP INT QUIT TERM USR1 USR2 ALRM URG XCPU)

tracker_clock() { tracker_now=${EPOCHREALTIME:-$(command -p date +%s)}; }

tracker_note() {
    tracker_clock
    printf '%s\n' "started=$tracker_started" "written=$tracker_now" "host=$HOSTNAME" \
        "status=$tracker_status" "killed=$tracker_killed" "signal=$tracker_signal" \
        "id=$SLURM_JOB_ID" >"$tracker_exit_file.new" &&
        command -p mv -f "$tracker_exit_file.new" "$tracker_exit_file"
} 2>/dev/null

tracker_forward() {
    tracker_signal=$1
    [[ $tracker_job ]] && kill -s "$1" "$tracker_job" 2>/dev/null
    tracker_note
}

# Load the submitter's variables and open the output files, for a scheduler that does neither.
tracker_settle_in() {
    source "$tracker_environment" || builtin exit 125
    if [[ $tracker_afresh ]]; then
        builtin : >"$tracker_output" 2>"$tracker_error" || builtin exit 125
    fi
    command exec >>"$tracker_output" 2>>"$tracker_error" || builtin exit 125
}

# Record the present sizes of the output and error files, so that --require-line skips old lines.
tracker_measure() {
    command -p stat -L -c %s /dev/fd/3 /dev/fd/4 >"$tracker_exit_file.sizes"
} 3>&1 4>&2 2>/dev/null

# Run the job as a child, and print its pid and its status to a pipe. The job cannot simply run in
# the background: when a signal interrupts `wait` just as the job ends, bash loses its status.
tracker_parent() {
    trap : "${tracker_signals[@]}"
    (
        echo "pid $BASHPID"
        exec >&3 2>&4 3>&- 4>&-
        [[ $tracker_environment ]] && tracker_settle_in
        [[ $tracker_measured ]] && tracker_measure
        exec -- "${tracker_command[@]}"
    )
    echo "status $?"
} 2>&1

tracker_run() {
    local tracker_word tracker_value tracker_notice
    shopt -s lastpipe
    tracker_parent | while read -r tracker_word tracker_value; do
        case $tracker_word in
            pid) tracker_job=$tracker_value && [[ $tracker_signal ]] && tracker_forward "$tracker_signal" ;;
            status) tracker_status=$tracker_value && break ;;
            *) tracker_notice=1 ;; # Bash says "Killed" for SIGKILL, and nothing for `exit 137`.
        esac
    done
    tracker_job='' tracker_status=${tracker_status:-137}
    [[ $tracker_notice ]] && ((tracker_status > 128)) && tracker_killed=1
} 3>&1 4>&2

if [[ ! $tracker_runs ]]; then
    tracker_runs=0
    while [[ -e $tracker_exit_files-$tracker_runs ]]; do ((++tracker_runs)); done
fi
tracker_exit_file=$tracker_exit_files-$tracker_runs

tracker_clock
tracker_started=$tracker_now tracker_job='' tracker_status='' tracker_killed='' tracker_signal=''
for tracker_name in "${tracker_signals[@]}"; do
    trap "tracker_forward $tracker_name" "$tracker_name"
done

tracker_note
if cd -- "$tracker_workdir"; then tracker_run; else tracker_status=125; fi
tracker_note

if [[ $tracker_killed ]]; then # Die of the same signal, so that the scheduler records it.
    tracker_name=$(kill -l "$tracker_status")
    echo "tracker: the job was killed by SIG$tracker_name" >&2
    ulimit -c 0
    trap - "$tracker_name"
    kill -s "$tracker_name" $$
fi
exit "$tracker_status"
