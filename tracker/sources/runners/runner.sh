# shellcheck shell=bash
# Runs one single-use runner in a private directory, and ends when it is of no more use.
#
#   runner.sh DIRECTORY NAME IDLE_SECONDS [ARGUMENT...]
#
# DIRECTORY has the files that tracker/sources/runners/files.py describes. The CI service defines
# these functions above this text. They run in the private directory.
#
#   set_up ARGUMENT...              prepares the runner, and fails if it cannot run here
#   run_runner SECRET ARGUMENT...   ends with `exec`; SECRET is the path of the registration
#   job_in LINE                     sets `job` if this line of output says that a job was taken;
#                                   it may also reword `said`, or call `stop broken SIGNAL`
#   end_for STATUS                  prints done, too_old, broken, or again to start it once more
#   stop_signal                     is a variable: the signal that stops an idle runner

files=$1/$2 private=$PWD/$2 idle_seconds=$3
shift 3
job='' said='' end='' order='' pid='' unfinished_line=''

note() { printf '%s\n' "$@" >>"$files.state"; }

read_order() {
    : "${files%/*}"/*.none # A network file system shows a new file once its directory is listed.
    IFS='=' read -r _ order 2>/dev/null <"$files.order"
}

# Copy the runner's new output to the job's own, and note what it says.
read_output() {
    local line before
    while IFS= read -r line <&"$output"; do
        line=$unfinished_line$line unfinished_line='' before=$job
        [[ $line == *[![:space:]]* ]] || continue
        printf '%s\n' "$line"
        said=$line
        job_in "$line"
        [[ $job == "$before" ]] || note "job=$job"
    done
    unfinished_line+=$line
}

stop() {
    end=$1
    [[ $pid ]] && kill -s "$2" "$pid" 2>/dev/null
}

finish() {
    note "said=${said:0:300}" "end=$1"
    cd / && chmod -R u+rwX "$private" 2>/dev/null # Some tools leave read-only directories.
    rm -rf "$private" "$files.secret"
    echo "tracker: the runner has ended (${1/_/ })"
    [[ $1 != @(broken|too_old|signalled) ]]
    exit
}

await_registration() {
    local deadline=$((SECONDS + idle_seconds))
    echo "tracker: waiting for the runner's registration"
    note ready=1
    until read_order; [[ $order == go ]]; do
        [[ $end ]] && finish "$end"
        [[ $order == @(stop|refused|kill) ]] && finish stopped
        ((SECONDS > deadline)) && finish unregistered
        sleep 0.5
    done
}

# Start the runner, and return its status when it has exited.
supervise() {
    local deadline=$((SECONDS + idle_seconds)) stopped_at=''
    # Bash would start it with SIGINT ignored, which is the signal that cancels a step.
    (trap - INT QUIT && run_runner "$files.secret" "$@") >>.output 2>&1 </dev/null {output}<&- &
    pid=$!
    while kill -0 "$pid" 2>/dev/null; do
        read_output
        read_order
        if [[ $end ]]; then
            [[ $job && $end == @(idle|stopped) && $order != kill ]] && end='' stopped_at=''
            [[ $end ]] && ((SECONDS > ${stopped_at:=$SECONDS} + 60)) && kill -s KILL "$pid"
        elif [[ $order == kill ]]; then
            stop stopped TERM
        elif [[ ! $job && $order == stop ]]; then
            stop stopped "$stop_signal"
        elif [[ ! $job ]] && ((SECONDS > deadline)); then
            stop idle "$stop_signal"
        fi
        sleep 1 &
        wait $! # Unlike the command itself, this is interrupted by a signal.
    done
    wait "$pid"
    local status=$?
    pid=''
    echo >>.output # Its last line may have no end.
    read_output
    return "$status"
}

if [[ ! -d ${files%/*} ]]; then
    echo "tracker: $HOSTNAME cannot see ${files%/*}, which must be on a shared file system" >&2
    exit 1
fi
if [[ -e $files.state ]]; then
    echo "tracker: the job was started again, but a runner can be used only once" >&2
    finish signalled
fi
trap 'stop signalled TERM' HUP INT TERM
(umask 077 && note "directory=$private")

if ! said=$(mkdir -m 700 "$private" 2>&1 && cd "$private" && set_up "$@" 2>&1); then
    printf '%s\n' "$said" >&2
    said=${said##*$'\n'}
    finish "${end:-broken}"
fi
said=''
cd "$private" && : >.output && exec {output}<.output || finish broken

await_registration
for _ in first second; do
    supervise "$@"
    outcome=$(end_for $?)
    [[ $outcome == again && ! $end ]] || break
done
[[ $job && $end != signalled ]] && finish "done"
finish "${end:-${outcome/again/broken}}"
