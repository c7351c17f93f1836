# shellcheck shell=bash
# Sets a checkout up on Debian 12, for the scripts that source this. It installs only what is missing.

ROOT=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -Wf '${Status}' "$package" 2>/dev/null) == *' installed' ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "${missing[@]}"
}

# enter_environment [EXTRA]: installs the checkout in .venv, and puts that on PATH.
enter_environment() {
    local stamp=$ROOT/.venv/installed${1:+-$1}.toml
    if ! cmp -s "$ROOT/pyproject.toml" "$stamp"; then
        install_packages python3-venv gcc libc6-dev
        # The packages run on the system's Python, which is also the oldest one supported.
        /usr/bin/python3 -m venv "$ROOT/.venv"
        "$ROOT/.venv/bin/pip" install --quiet --disable-pip-version-check --editable "$ROOT${1:+[$1]}"
        cp "$ROOT/pyproject.toml" "$stamp"
    fi
    export PATH=$ROOT/.venv/bin:$PATH
    # Each of many short commands would compile the package again.
    unset PYTHONDONTWRITEBYTECODE
}
