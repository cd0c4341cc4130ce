# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the root of the source tree.

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit
# shellcheck disable=SC2034
{
    cores=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
    environments=${XDG_CACHE_HOME:-$HOME/.cache}/qtool
}

say() { echo "${0##*/}: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the script, and exits with the given status.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "scripts/${0##*/}"
    exit "$1"
}

# Takes Debian's names for the packages.
install_packages() {
    (($#)) || return 0
    have apt-get || die "install these first (Debian's names; yours may differ): $*"
    local as_root=()
    if ((EUID != 0)); then
        have sudo || die "run this as root first: apt-get install $*"
        as_root=(sudo)
    fi
    say "installing $*"
    "${as_root[@]}" apt-get update -qq >&2 || say "could not refresh every package list; going on"
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >&2
}

# Each argument is PROGRAM:PACKAGE.
require_programs() {
    local entry missing=()
    for entry; do
        have "${entry%%:*}" || missing+=("${entry#*:}")
    done
    install_packages ${missing[@]+"${missing[@]}"}
}
