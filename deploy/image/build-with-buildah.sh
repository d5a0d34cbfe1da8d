#!/usr/bin/env bash
# Builds the image where there is no Docker engine and no image registry, on a Debian base made by
# debootstrap. Needs root, buildah and debootstrap. Everything goes into .cache/image.
#
#   build-with-buildah.sh [TAG [ARGUMENT OF buildah build]...]
#
# PIP_CERT, if set, reaches the build as a secret. DEBIAN_MIRROR replaces debootstrap's default.
set -euo pipefail
cd "$(dirname "$0")/../.."

work=$(realpath -m .cache/image)
buildah=(buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs)
tag=${1:-jitserve}

make_base() {
    rm -rf "$work/rootfs"
    debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
        bookworm "$work/rootfs" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
    rm -rf "$work"/rootfs/var/cache/apt/archives/*.deb "$work"/rootfs/var/lib/apt/lists/*
    local container
    container=$("${buildah[@]}" from scratch)
    "${buildah[@]}" add --quiet "$container" "$work/rootfs" /
    "${buildah[@]}" config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    "${buildah[@]}" commit --quiet --rm "$container" jitserve-base
    rm -rf "$work/rootfs"
}

mkdir -p "$work"
"${buildah[@]}" inspect --type image jitserve-base >/dev/null 2>&1 || make_base

# Only Docker's format keeps a HEALTHCHECK.
"${buildah[@]}" build --isolation chroot --format docker --pull-never --tag "$tag" \
    --build-arg BASE_IMAGE=jitserve-base \
    ${PIP_CERT:+--secret "id=ca_bundle,src=$PIP_CERT"} "${@:2}" .
"${buildah[@]}" rmi --prune >/dev/null
