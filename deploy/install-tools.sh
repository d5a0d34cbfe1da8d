#!/usr/bin/env bash
# Puts the programs that tests/deploy runs into .cache/tools, unless they are there or on PATH.
# Debian's servers are only unpacked, so no service is installed or started.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$PWD/.cache/tools
export PATH=$PATH:$tools/bin
mkdir -p "$tools/bin"

has() { command -v "$1" >/dev/null; }

# from_debian PACKAGE PROGRAM...
from_debian() {
    local home=$tools/debian/$1 libraries program
    [[ ${updated:-} ]] || apt-get update -qq
    updated=yes
    libraries=$(apt-get install --simulate --no-install-recommends "$1" |
        awk '$1 == "Inst" && $2 ~ /^lib/ && $2 !~ /^libjs/ { print $2 }')
    rm -rf "$home"
    mkdir -p "$home"
    # shellcheck disable=SC2086
    (cd "$home" && apt-get download -qq "$1" $libraries)
    find "$home" -maxdepth 1 -name '*.deb' -exec dpkg --extract {} "$home" \; -delete
    for program in "${@:2}"; do
        cat >"$tools/bin/${program##*/}" <<LAUNCHER
#!/bin/sh
home=\$(dirname "\$0")/../debian/$1 machine=\$(uname -m)-linux-gnu
LD_LIBRARY_PATH=\$home/usr/lib/\$machine:\$home/lib/\$machine exec "\$home/$program" "\$@"
LAUNCHER
        chmod +x "$tools/bin/${program##*/}"
    done
}

# from_conda_forge PROGRAM VERSION
from_conda_forge() {
    if ! has micromamba; then
        echo "$1 is missing. Put it on PATH, or micromamba, which installs it." >&2
        exit 1
    fi
    rm -rf "$tools/conda/$1"
    micromamba create --quiet --yes --prefix "$tools/conda/$1" --channel conda-forge "$1=$2"
    ln -sfr "$(find "$tools/conda/$1" -name "$1" -type f -executable -print -quit)" "$tools/bin/$1"
}

has haproxy || from_debian haproxy usr/sbin/haproxy
{ has prometheus && has promtool; } || from_debian prometheus usr/bin/prometheus usr/bin/promtool

# For tests/console. It finds its files by absolute paths, so it is installed.
if ! has chromium; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium fonts-liberation
fi

# Without micromamba, the copies inside docker and kubectl will do.
if has micromamba || ! docker compose version >/dev/null 2>&1; then
    has docker-compose || from_conda_forge docker-compose 5
fi
if has micromamba || ! has kubectl; then
    has kustomize || from_conda_forge kustomize 5
fi

# Only its models are read. Its dependencies conflict with ours, so it is not a dev dependency.
if [[ ! -d $tools/kserve/kserve ]]; then
    python3 -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
        --no-deps --no-compile --ignore-requires-python --target "$tools/kserve" kserve==0.21.0
fi
