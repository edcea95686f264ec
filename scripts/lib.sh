# shellcheck shell=bash
# Helpers that the scripts in this folder source.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=$(realpath -m "${HEADROOM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/headroom}")

note() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
    note "$@"
    exit 1
}

# Prints the calling script's header comment and exits with the given status.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&$(($1 == 0 ? 1 : 2))
    exit "$1"
}

# Puts the named tools on PATH, installing those that are missing.
use_tools() {
    local folder
    folder=$("$root/scripts/tools" "$@") || exit
    export PATH="$folder:$PATH"
}

# install_once NAME COMMAND...: runs `COMMAND... FOLDER` unless it has already filled $cache/NAME.
# Call it as a plain statement: in a condition, bash would ignore failures inside COMMAND.
install_once() {
    local folder=$cache/$1
    shift
    [[ -e $folder/.complete ]] && return
    mkdir -p "${folder%/*}"
    (
        flock 9
        [[ -e $folder/.complete ]] && exit
        rm -rf "$folder"
        "$@" "$folder"
        touch "$folder/.complete"
    ) 9>"$folder.lock" >&2 </dev/null
}

# conda_create SPEC FOLDER: fails if no conda client is installed, or if conda-forge cannot supply SPEC.
conda_create() {
    local client
    for client in micromamba mamba conda; do
        command -v "$client" >/dev/null || continue
        note "installing $1 from conda-forge into $2"
        "$client" create --yes --quiet --override-channels --channel conda-forge --prefix "$2" "$1"
        return
    done
    return 1
}

# Sets the named variable to a free TCP port, which stays reserved by a lock until this script ends.
# The range lies below the kernel's ephemeral one, so that no outgoing connection can take the port first.
reserve_port() {
    local locks=/tmp/headroom-ports-$UID port lock
    mkdir -p "$locks"
    for port in $(shuf -i 20000-29999 -n 200); do
        grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6 && continue
        exec {lock}>"$locks/$port"
        if flock --nonblock "$lock"; then
            printf -v "$1" %s "$port"
            return
        fi
        exec {lock}>&-
    done
    die "found no free port"
}

# spawn LOG COMMAND...: starts COMMAND in the background, with its id in $!.
# Where setpriv can arrange it, COMMAND dies with this script even if the script is killed outright.
spawn() {
    local log=$1 tether=(setpriv --pdeathsig KILL)
    shift
    "${tether[@]}" true 2>/dev/null || tether=()
    "${tether[@]}" "$@" >>"$log" 2>&1 </dev/null &
}
