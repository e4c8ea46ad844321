# shellcheck shell=bash disable=SC2154
# Bash changes some variables as it starts. These lines let a bash script hand its process over to
# `tracker_command` with those variables as it inherited them.

tracker_inherited=()
while IFS= read -rd '' tracker_name; do
    case ${tracker_name%%=*} in
        SHLVL | PWD | OLDPWD | _ | SHELLOPTS | BASHOPTS | BASH | BASH_VERSION | IFS | PS[124] | \
            OPTIND | OPTERR | RANDOM | SECONDS | LINENO | PPID | TMOUT | POSIXLY_CORRECT | \
            FUNCNEST | tracker_*)
            tracker_inherited+=("$tracker_name") ;;
    esac
done <"/proc/$$/environ"

# Change to a directory, unless this process is there already.
tracker_enter() { [[ . -ef $1 ]] || { cd -- "$1" && tracker_inherited+=("PWD=$PWD"); }; }

# Replace this process with the command. Only env can undo what bash did to its own variables. Bash
# itself starts what env would take differently: a file without `#!`, or a name with `=`.
tracker_exec() {
    local tracker_file tracker_start=''
    [[ $SLURM_TASK_PID == "$$" ]] && SLURM_TASK_PID=$BASHPID
    tracker_file=$(builtin type -P -- "${tracker_command[0]}")
    [[ -r $tracker_file ]] && LC_ALL=C builtin read -rn 2 tracker_start <"$tracker_file"
    if [[ $tracker_start =~ ^(#!|$'\177'E) && ${tracker_command[0]} != *=* && -x /usr/bin/env ]]; then
        exec /usr/bin/env -u SHLVL -u PWD -u OLDPWD -u _ -- \
            "${tracker_inherited[@]}" "${tracker_command[@]}"
    fi
    exec -- "${tracker_command[@]}"
}
