# shellcheck shell=bash disable=SC2154
# Runs the job, passes signals on to it, and notes in an exit file how it fared.
#
# This is bash because other shells drop exported functions such as `module`. It runs with -p, so
# that those functions and BASH_ENV reach the job without changing what happens here.

tracker_now() { printf '%s' "${EPOCHREALTIME:-$(command -p date +%s)}"; }

tracker_note() {
    printf '%s\n' "started=$tracker_started" "written=$(tracker_now)" "host=$HOSTNAME" \
        "status=$tracker_status" "killed=$tracker_killed" "signal=$tracker_signal" \
        >"$tracker_exit_file.new" && command -p mv -f "$tracker_exit_file.new" "$tracker_exit_file"
} 2>/dev/null

tracker_forward() {
    tracker_signal=$1 tracker_interrupted=1
    [[ $tracker_child ]] && kill -s "$1" "$tracker_child" 2>/dev/null
    tracker_note
}

tracker_run() {
    # A background command would otherwise ignore INT and QUIT, and lose its standard input.
    (trap - INT QUIT; exec -- "${tracker_command[@]}") <&0 2>&3 3>&- &
    tracker_child=$!
    [[ $tracker_signal ]] && tracker_forward "$tracker_signal"
    local status
    tracker_interrupted=1
    while [[ $tracker_interrupted ]]; do
        tracker_interrupted=
        wait "$tracker_child"
        status=$?
    done
    tracker_child='' tracker_status=$status
}

tracker_started=$(tracker_now)
tracker_child='' tracker_status='' tracker_killed='' tracker_signal=''
for tracker_name in HUP INT QUIT TERM USR1 USR2 ALRM URG XCPU; do
    # shellcheck disable=SC2064
    trap "tracker_forward $tracker_name" "$tracker_name"
done

# `exit 137` and SIGKILL give the same status. Bash tells them apart only by what it prints.
tracker_notices=/dev/null
tracker_note && tracker_notices=$tracker_exit_file.notices

if cd -- "$tracker_workdir"; then
    tracker_run 3>&2 2>"$tracker_notices"
else
    tracker_status=125
fi
((tracker_status > 128)) && [[ -s $tracker_notices ]] && tracker_killed=1
tracker_note
command -p rm -f "$tracker_exit_file.notices"

if [[ $tracker_killed ]]; then
    tracker_name=$(kill -l "$tracker_status")
    echo "tracker: the job was killed by SIG$tracker_name" >&2
    ulimit -c 0
    trap - "$tracker_name"
    kill -s "$tracker_name" $$
fi
exit "$tracker_status"
