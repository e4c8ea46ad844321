# This script wraps a scheduler's command: shim.sh DIRECTORY NAME COMMAND...
# It records each call, and simulates the fault that the file DIRECTORY/fault-NAME names.
directory=$1 name=$2
shift 2
[[ ${*: -1} == --version ]] && exec "$@" # The tracker asks whose qsub this is.
echo "$name" >>"$directory/calls"
case $(cat "$directory/fault-$name" 2>/dev/null) in
    lost-reply) rm "$directory/fault-$name" && "$@" >/dev/null 2>&1; kill -KILL $$ ;;
    strange-error) echo "zorp: the flux is out of phase" >&2 && exit 1 ;;
    error-beside-success) echo "zorp: the flux is out of phase" >&2 && exit 0 ;;
    not-an-answer) echo "Welcome to the login node" && exit 0 ;;
esac
exec "$@"
