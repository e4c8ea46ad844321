# shellcheck shell=bash
# This program serves one session on the remote host. It is sent anew each time, and needs only
# bash and GNU's coreutils. A new process costs more than anything else here, so it starts few.
#
# A request is a header line and a script of the stated length, which calls the functions below.
# Nothing of a request is run until all of it has arrived. `tracker_end` closes each reply with the
# request's marker, on stdout and on stderr.

tracker_serve() {
    local tracker_length tracker_latest tracker_marker tracker_mode tracker_request tracker_job
    local tracker_patience=600
    exec 3>&2 2>/dev/null
    while read -rt "$tracker_patience" \
        tracker_length tracker_latest tracker_marker tracker_mode tracker_patience &&
        read -rN "$tracker_length" tracker_request && # With -t, this is 30 times slower.
        ((SECONDS <= tracker_latest)); do # The tracker may have given up on a later one.
        tracker_stop
        if [[ $tracker_mode == stream ]]; then
            eval "$tracker_request" 2>&3 3>&-
            return
        fi
        set -m # The request gets a process group of its own.
        { eval "$tracker_request"; } </dev/null 2>&3 3>&- &
        tracker_job=$!
        set +m
    done
    tracker_stop
}

# End the last request, if it is still running.
tracker_stop() {
    if [[ $tracker_job ]] && kill -0 "$tracker_job"; then kill -KILL -- "-$tracker_job"; fi
    tracker_job=
}

tracker_end() { # TAG
    printf '%s %d %s\n' "$tracker_marker" $? "$1"
    printf %s "$tracker_marker" >&2
}

tracker_fail() { # REASON
    printf 'tracker-ssh: %s\n' "$1" >&2
    return 126
}

tracker_facts() {
    command -p stat --printf %.9Y / >/dev/null || return
    printf '\0%s' "$UID" "$HOME"
    printf '\0' && command -p id -un
    printf '\0' && command -p date +%z
    printf '\0%s\0' "$SECONDS"
}

tracker_environment() {
    printf '\0'
    (
        unset LC_ALL
        [[ ! $tracker_locale ]] || export LC_ALL=$tracker_locale
        command -p env -0
    )
}

# Commands

tracker_find() { # PROGRAM
    if [[ $1 == */* ]]; then
        tracker_path=$1
        [[ -f $1 && -x $1 ]] || tracker_fail "$1 is missing or not executable"
    else
        tracker_path=${BASH_CMDS[$1]}
        [[ $tracker_path ]] || { hash -- "$1" 2>/dev/null && tracker_path=${BASH_CMDS[$1]}; }
        [[ $tracker_path ]] || tracker_path=$(type -P -- "$1") || tracker_fail "$1 is not on PATH"
    fi
}

# The commands of a request stop at the first that fails, and when `tracker_until` has passed.
tracker_run() { # DIRECTORY PREPARATION PROGRAM ARGUMENT...
    if [[ $tracker_has_run ]] && ((tracker_status || SECONDS > tracker_until)); then
        tracker_fail skipped
        return
    fi
    tracker_has_run=1 tracker_status=126
    tracker_find "$3" || return
    cd -- "$1" 2>/dev/null || tracker_fail "cannot enter $1" || return
    (
        tracker_command=("$tracker_path" "${@:4}")
        umask "$tracker_umask"
        eval "$2" 2>/dev/null
        exec -- "${tracker_command[@]}"
    )
    tracker_status=$?
    return $tracker_status
}

# Files. An error is printed in the words of the C locale, from which the tracker takes its number.

tracker_exists() { # PATH
    [[ -e $1 ]] && return
    cd -P -- "$1" # This fails, and says why.
    [[ ! -e $1 ]] || tracker_fail 'No such file or directory' # It has only just been made.
    return 1
}

tracker_stat() { # PATH
    local kind=other mode=-
    tracker_exists "$1" || return
    [[ -f $1 ]] && kind=file
    [[ -d $1 ]] && kind=directory
    [[ -p $1 ]] && kind=pipe
    [[ -x $1 ]] && mode=x
    printf '\0%s' $kind $mode ''
    if [[ $kind == directory ]] && cd -P -- "$1" 2>/dev/null; then
        printf '%s\0' "$PWD"
    elif [[ ! -L $1 ]] && cd -P -- "${1%/*}/" 2>/dev/null; then
        printf '%s\0' "${PWD%/}/${1##*/}"
    else
        command -p readlink -fz -- "$1"
    fi
}

# The number of bytes is printed on stderr, as dd does.
tracker_read() { # PATH LIMIT OFFSET
    tracker_exists "$1" || return
    [[ ! -d $1 ]] || tracker_fail 'Is a directory' || return
    [[ -f $1 || $1 -ef /dev/null ]] || tracker_fail 'Not a regular file' || return
    tracker_opened+=("$1")
    if (($2 <= 16384 && $3 == 0)); then
        tracker_head "$2" <"$1"
    else
        command -p dd bs=128K iflag=skip_bytes,count_bytes "count=$2" "skip=$3" <"$1"
    fi
}

# A variable cannot hold a NUL, so each ends a part.
tracker_head() { # LIMIT
    local left=$1 part=
    while ((left)) && IFS= read -rd '' -n "$left" part; do
        printf %s "$part"
        ((left -= ${#part})) && printf '\0' && ((left--))
        part=
    done
    printf %s "$part"
    echo "$(($1 - left + ${#part})) bytes" >&2
}

# One process describes many of the files that have been read.
tracker_describe() {
    local first form='\0%n\0%s\0%.9Y\0%U\0%u\0%a\0%i %s %.9Z'
    for ((first = 0; first < ${#tracker_opened[@]}; first += 200)); do
        command -p stat -L --printf "$form" -- "${tracker_opened[@]:first:200}" 2>/dev/null
    done
    printf '\0'
    tracker_opened=()
}

tracker_enter() { cd -P -- "$1" && : <.; } # DIRECTORY

tracker_collect() { # DIRECTORY PATTERN LIMIT TAG
    local name IFS=
    tracker_enter "$1" || return
    for name in $2; do
        [[ -e $name || -L $name ]] || continue
        printf '\0%s\0' "$name"
        tracker_end "$4"
        tracker_read "${1%/}/$name" "$3" 0
        tracker_end "$4"
    done
}

tracker_modified() { command -p stat -L --printf '\0%Y\0' -- "$1"; } # PATH

tracker_list() { # DIRECTORY SUFFIX
    tracker_enter "$1" && printf '\0%s' *$2 ''
}

tracker_make() { # UMASK DIRECTORY...
    local path missing=() status
    for path in "${@:2}"; do [[ -d $path ]] || missing+=("$path"); done
    ((${#missing[@]})) || return 0
    umask "$1"
    command -p mkdir -p -- "${missing[@]}"
    status=$?
    umask 077
    return $status
}

# A file is written as a draft, and then moved into place. Each mv is a process, so a file whose
# directory is new as well is drafted together with that, and one mv places many such directories.
tracker_plan_drafts() { # NAME PATH...
    local path directory stage needed=()
    tracker_drafts=() tracker_stages=()
    for path in "${@:2}"; do
        directory=${path%/*}
        if [[ -d $directory/ || $directory == */.. ]]; then
            tracker_drafts[$path]=$directory/$1-${#tracker_drafts[@]}
        else
            stage=${directory%/*}/$1
            tracker_stages[$stage]=1
            needed+=("$stage/${directory##*/}")
            tracker_drafts[$path]=$stage/${directory##*/}/${path##*/}
        fi
    done
    tracker_make 077 "${needed[@]}"
}

tracker_draft() { # PATH PART...
    local draft=${tracker_drafts[$1]}
    tracker_make 077 "${draft%/*}/" &&
        { (($# == 2)) || printf '%s\0' "${@:2:$#-2}" && printf %s "${!#}"; } >"$draft" && return
    tracker_discard "$draft"
}

tracker_place_all() { # EXECUTABLE_PATH...
    local path stage drafts=()
    for path; do drafts+=("${tracker_drafts[$path]}"); done
    (($# == 0)) || command -p chmod 700 -- "${drafts[@]}"
    for stage in "${!tracker_stages[@]}"; do command -p mv -nt "${stage%/*}/" -- "$stage"/*; done
}

tracker_place() { # PATH IS_EXECUTABLE
    local draft=${tracker_drafts[$1]}
    [[ ! -d $1 || -L $1 ]] || tracker_fail 'Is a directory' || tracker_discard "$draft" || return
    if [[ -e $draft ]]; then
        tracker_make 077 "${1%/*}/" && command -p mv -fT -- "$draft" "$1" ||
            tracker_discard "$draft" || return
    fi
    tracker_exists "$1" && { [[ ! $2 || -x $1 ]] || command -p chmod 700 -- "$1"; }
}

tracker_discard() { # DRAFT
    command -p rm -f -- "$1" 2>/dev/null
    return 1
}

tracker_link() { # PATH TARGET
    [[ ! -d $1 || -L $1 ]] || tracker_fail 'Is a directory' || return
    tracker_make 077 "${1%/*}/" && command -p ln -sfT -- "$2" "$1"
}

tracker_remove() { # PATH ONLY_IF_EMPTY
    [[ -L $1 ]] || tracker_exists "$1" || return
    if [[ $2 && -d $1 && ! -L $1 ]]; then command -p rmdir -- "$1"; else command -p rm -rf -- "$1"; fi
}

tracker_remove_all() { # PATH...
    local path present=()
    for path; do [[ -e $path || -L $path ]] && present+=("$path"); done
    ((${#present[@]} == 0)) || command -p rm -rf -- "${present[@]}"
}

declare -A tracker_drafts tracker_stages
tracker_locale=$LC_ALL tracker_umask=$(umask)
set +o posix
shopt -s nullglob dotglob
export LC_ALL=C
umask 077
cd / && tracker_serve
