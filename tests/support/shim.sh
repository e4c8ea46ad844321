# Stands before a scheduler's command: shim.sh FOLDER NAME COMMAND...
# It notes each call, and plays the fault that FOLDER/fault-NAME names.
folder=$1 name=$2
shift 2
echo "$name" >>"$folder/calls"
case $(cat "$folder/fault-$name" 2>/dev/null) in
    lost-reply) rm "$folder/fault-$name" && "$@" >/dev/null 2>&1; kill -KILL $$ ;;
    strange-error) echo "zorp: the flux is out of phase" >&2 && exit 1 ;;
    error-beside-success) echo "zorp: the flux is out of phase" >&2 && exit 0 ;;
    not-an-answer) echo "Welcome to the login node" && exit 0 ;;
esac
exec "$@"
