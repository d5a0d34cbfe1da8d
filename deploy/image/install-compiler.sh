#!/bin/sh
# For the build stage, on Debian or Ubuntu. Python's own images have its headers already.
set -eu
headers=$(python3 -c "import sysconfig; print(sysconfig.get_path('include'))")
packages="gcc libc6-dev"
[ -f "$headers/Python.h" ] || packages="$packages libpython3-dev"
apt-get update -qq
# shellcheck disable=SC2086
apt-get install -qq --no-install-recommends $packages
