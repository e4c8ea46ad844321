# shellcheck shell=bash disable=SC2034,SC2154
# Runs GitLab's runner. The one argument is the path of the program `gitlab-runner`.

stop_signal=QUIT # After this signal, a runner that has just taken a job still runs it.
complaint=''

set_up() {
    local version
    version=$("$1" --log-level info --version 2>&1) && return
    echo "gitlab-runner cannot run on $HOSTNAME: ${version%%$'\n'*}"
    return 1
}

# The token is in a file, because a job's script would inherit a variable. The runner writes beside
# that file. Without the log's flags, variables such as LOG_LEVEL would change what job_in reads.
# --wait-timeout ends a runner whose job was cancelled as it took it, and that has found no other.
run_runner() {
    mv "$1" config.toml || exit
    exec "$2" --log-format text --log-level info run-single --config "$PWD/config.toml" \
        --runner tracker --max-builds 1 --wait-timeout $((idle_seconds + 10))
}

job_in() {
    local entry='^time="[^"]*" level=([a-z]+) msg="([^"]*)"(.*)' level message fields
    [[ $1 =~ $entry ]] || return
    level=${BASH_REMATCH[1]} message=${BASH_REMATCH[2]} fields=${BASH_REMATCH[3]}
    [[ $fields =~ \ status=\"(.*)\" ]] && message+=" (${BASH_REMATCH[1]})"
    [[ $level != info && $message == 'Checking for jobs...'* ]] && complaint=$message
    said=${complaint:-$message}
    case $message in
        'Starting runner for '*) rm -f config.toml ;;
        'Checking for jobs... received')
            job=unknown # It is busy even if a newer version words the fields in another way.
            [[ $fields =~ \ job=([0-9]+).*\ repo_url=\"([^\"]*)\" ]] && job="${BASH_REMATCH[*]:1}"
            ;;
        # It would now sleep for five minutes, whatever its time-out.
        'Runner is not healthy!') stop "${end:-broken}" TERM ;;
    esac
}

end_for() {
    if grep -q 'flag provided but not defined' .output; then
        echo too_old
    elif (($1 == 0)); then
        echo "done"
    else
        echo broken
    fi
}
