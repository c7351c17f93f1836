# shellcheck shell=bash
# What the scripts in this directory share: errors, packages and the kernel's source.

set -euo pipefail

KERNEL=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
TARBALL=/usr/src/linux-source-6.12.tar.xz
JOBS=${JOBS:-$(nproc)}

die() {
    echo "kernel/${0##*/}: $*" >&2
    exit 1
}

check_architecture() {
    [[ $1 == x86_64 || $1 == i386 ]] || die "unknown architecture '$1'; use x86_64 or i386"
}

install_packages() {
    local package missing=() as_root=()
    command -v dpkg-query >/dev/null || die "this needs Debian's packages; run it on Debian 12 or in a container of it"
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=900)
    echo "installing ${missing[*]}" >&2
    { "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "${missing[@]}"; } >&2 ||
        die "cannot install ${missing[*]}; install them as root and run this again"
}

# unpack_source DIRECTORY [PATH...]: the whole tree, or only the given paths of it.
unpack_source() {
    local directory=$1
    shift
    mkdir -p "$directory"
    tar -xf "$TARBALL" -C "$directory" --strip-components=1 "${@/#/linux-source-6.12/}"
}

apply_series() {
    local file
    for file in "$KERNEL"/patches/*.patch; do
        patch -s -p1 --forward --fuzz=0 --no-backup-if-mismatch -d "$1" -i "$file" ||
            die "${file##*/} does not apply to $TARBALL; rebase the series on that source"
    done
}
