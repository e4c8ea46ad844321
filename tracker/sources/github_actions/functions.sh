# shellcheck shell=bash disable=SC2034
# Runs GitHub's runner. The one argument is the directory of an unpacked runner.

stop_signal=TERM

# The runner keeps its credentials and its work beside the real bin/, so that must be a copy.
set_up() {
    local version
    cp -R "$1/bin" . && ln -s "$1/externals" . || return
    version=$(bin/Runner.Listener --version 2>&1) && return
    echo "$version"
    echo "bin/Runner.Listener cannot run on $HOSTNAME: ${version%%$'\n'*}"
    return 1
}

# run.sh is not used, since it hides failures and does not pass signals on. The runner removes the
# registration from its environment. After an update, it has that in its own files.
run_runner() {
    if [[ ! -e .runner ]]; then
        ACTIONS_RUNNER_INPUT_JITCONFIG=$(<"$1") || exit
        export ACTIONS_RUNNER_INPUT_JITCONFIG
        rm -f "$1"
    fi
    ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE=1 exec bin/Runner.Listener run
}

job_in() {
    [[ $1 == *'Z: Running job: '* ]] && job=taken
}

end_for() {
    case $1 in
        0) echo "done" ;;
        7) echo too_old ;;
        3 | 4) # It is updating itself.
            for _ in {1..60}; do [[ -e update.finished ]] || sleep 1; done
            echo again
            ;;
        # Older runners have no status of their own for this.
        *) grep -qi 'version.* is deprecated' .output && echo too_old || echo broken ;;
    esac
}
