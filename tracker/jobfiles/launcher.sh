# shellcheck shell=bash disable=SC2154
# Records that the job has started, and then becomes the job, so that no process stands between
# the scheduler and the script. The scheduler's accounting has to record how the job ends.
# `tracker_enter` and `tracker_exec` come from system/exec.sh, which is put above this text.

tracker_exit_file=$tracker_exit_files-$tracker_runs
tracker_now=${EPOCHREALTIME:-$(command -p date +%s)}
{
    printf '%s\n' "started=$tracker_now" "written=$tracker_now" "host=$HOSTNAME" \
        status= killed= signal= "id=$SLURM_JOB_ID" >"$tracker_exit_file"
    # --require-line must skip what an earlier run has left in the output and error files.
    if [[ $tracker_measured ]]; then
        command -p stat -L -c %s /dev/fd/3 /dev/fd/4 >"$tracker_exit_file.sizes"
    fi
} 3>&1 4>&2 2>/dev/null

# Slurm would run the job in /tmp if this node could not enter the work directory.
tracker_enter "$tracker_workdir" || { echo failure=workdir >>"$tracker_exit_file"; exit 125; }
tracker_exec
