# shellcheck shell=bash
# This script does the part of a transfer that happens on the cluster's host. Its first argument
# names one of the functions below. Each reads its work from standard input, in fields that end in
# NUL, so a field that was cut short is never acted on.

set -o pipefail
export LC_ALL=C
unset TAR_OPTIONS CDPATH GLOBIGNORE
exec 3>&1

field() { IFS= read -r -d '' "$1"; }
fail() { echo "$1" >&2 && exit 1; }

# Copy a file to standard output, and give a sign of life before each part of it. The tracker waits
# for as long as those come. If it has given up and gone, the first sign ends the copy.
trickle() {
    local left
    left=$(stat -c %s -- "$1") || return
    for (( ; left > 0; left -= 2 ** 25)); do
        printf '\0' >&3 && head -c $((2 ** 25)) || return
    done <"$1"
}

# For each digest and size, print how many bytes of that archive have arrived, or `all`.
arrived() {
    while field digest && field size; do
        if [[ $(stat -c %s -- "$1/$digest.tar" 2>/dev/null) == "$size" ]]; then
            printf 'all\0'
        else
            stat --printf '%s\0' -- "$1/$digest.part" 2>/dev/null || printf '0\0'
        fi
    done
}

# Read the rest of each archive, and give it its name only if it is whole and has the right digest.
receive() {
    umask 077
    mkdir -p -- "$1" && cd -- "$1" || exit
    while field digest && field offset && field size; do
        part=$digest.part
        truncate -s "$offset" "$part" || exit
        head -c $((size - offset)) >>"$part" || { rm -f "$part" && exit 1; }
        (($(stat -c %s "$part") == size)) || fail "the upload was cut short"
        sum=$(trickle "$part" | sha256sum) || exit
        [[ $sum == "$digest "* ]] || { rm -f "$part" && fail "the upload has a wrong checksum"; }
        mv -f "$part" "$digest.tar" || exit
    done
}

extract() {
    trickle "$1" | tar -xpf - -C "$2" --ignore-zeros --no-same-owner --warning=no-timestamp
}

# Unpack the archive $1 into a hidden directory in $2, and then move each file to its place. Other
# jobs may be using $2, and must not see a part of a file.
extract_and_move() (
    draft=$2/.tracker-${1##*/}.part
    trap 'rm -rf -- "$draft"' EXIT
    rm -rf -- "$draft" && mkdir -- "$draft" && extract "$1" "$draft" && cd -- "$draft" || exit
    find . -type d -printf '%m\0%p\0' | while field mode && field name; do
        printf '\0' >&3 && { [[ -d $2/$name ]] || mkdir -m "$mode" -- "$2/$name"; } &&
            find "$name" -maxdepth 1 ! -type d -exec mv -f -t "$2/$name" {} + || exit
    done
)

# Unpack the archive $1 into $3 once, and give the directory $2 links to those files. They are
# read-only, so that no task changes what the others read.
link_to_shared() {
    if [[ ! -d $3 ]]; then
        rm -rf -- "$3.part" && mkdir -p -- "$3.part" && extract "$1" "$3.part" &&
            find "$3.part" -type f -exec chmod a-w {} + && mv -T -- "$3.part" "$3" || return
    fi
    mkdir -p -- "$2" && cp -alf -- "$3/." "$2"
}

# Unpack each archive into a directory, and print `done`, or `failed` and the error.
unpack() {
    while field digest && field directory && field is_own && field shared; do
        if error=$(
            exec 2>&1
            if [[ ! $is_own ]]; then
                extract_and_move "$1/$digest.tar" "$directory"
            elif [[ $shared ]]; then
                link_to_shared "$1/$digest.tar" "$directory" "$shared/$digest"
            else
                mkdir -p -- "$directory" && extract "$1/$digest.tar" "$directory"
            fi
        ); then printf 'done\0'; else printf 'failed %s\0' "${error:0:1000}"; fi
    done
}

# Print the files that each glob matches in its directory, and then `end`. A link to a file counts
# as that file. A link to a directory is followed only if the glob itself matches it.
list() {
    local IFS='' file='file %s %T@ %m %p\0'
    shopt -s nullglob globstar
    while field directory && field glob; do
        if cd -- "$directory" 2>/dev/null; then
            for match in ./$glob; do
                [[ $match/ != */../* && (-e $match || -L $match) ]] || continue
                [[ -e $match ]] || { printf 'unusable %s\0' "$match" && continue; }
                find -H "$match" \( ! -readable -o -type d ! -executable \) \
                    -printf 'unusable %p\0' -prune \
                    -o -type f -printf "$file" \
                    -o -xtype f -exec find -H {} -printf "$file" \; \
                    -o ! -type d -printf 'unusable %p\0' || exit
            done
        elif [[ -e $directory ]]; then
            printf 'unusable .\0'
        fi
        printf 'end\0'
    done
}

# Print an archive of the files that are named, and then the 64 digits of its digest. A file that
# changes while it is read is an error, unless $1 is set.
send() {
    sum=$({ tar -cPhf - --hard-dereference --null -T - | tee >(sha256sum >&4) >&3; } 4>&1) ||
        [[ $? == 1 && $1 ]] || exit 1
    printf %s "${sum%% *}"
}

"$@"
