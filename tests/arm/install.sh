#!/bin/sh
# Makes DIR/root/usr/bin/python: an aarch64 Python with our dependencies, run by qemu.
# Needs Debian. Packages are only unpacked, and apt keeps its state in DIR, so the machine's own
# settings stay as they are.
# Usage: tests/arm/install.sh DIR PYTHON, where PYTHON is any Python with pip.
set -eu

mkdir -p "$1"
dir=$(cd "$1" && pwd)
host_python=$2
root=$dir/root

# Usage: unpack ARCHITECTURE FOLDER PACKAGE...
unpack() {
    state=$dir/apt-$1
    options="-qq -o APT::Architecture=$1 -o APT::Architectures=$1 -o Debug::NoLocking=1
        -o Dir::State=$state -o Dir::State::status=$state/status -o Dir::Cache=$state"
    target=$dir/$2
    shift 2
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    touch "$state/status"
    apt-get $options update
    apt-get $options install --yes --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$target"; done
}
unpack "$(dpkg --print-architecture)" tools qemu-user-static gcc-aarch64-linux-gnu libc6-dev-arm64-cross
unpack arm64 root python3 libpython3-dev libstdc++6

version=$(readlink "$root/usr/bin/python3" | sed s/python//)
"$host_python" -m pip install --quiet --disable-pip-version-check --upgrade -c constraints.txt \
    --target "$root/usr/lib/python3/dist-packages" --python-version "$version" --only-binary :all: \
    --platform manylinux2014_aarch64 $(seq -f '--platform manylinux_2_%g_aarch64' 24 36) \
    '.[embeddings,grpc,openvino,vision]' pytest hypothesis
# That copy has this machine's C modules. The tests import the clone.
rm -r "$root"/usr/lib/python3/dist-packages/jitserve*

# Python prefers this suffix, so they can lie beside this machine's own.
suffix=cpython-$(echo "$version" | tr -d .)-aarch64-linux-gnu.so
for source in service/jitserve/wire/compiled/*.c; do
    LD_LIBRARY_PATH=$dir/tools/usr/lib/$(uname -m)-linux-gnu \
        "$dir/tools/usr/bin/aarch64-linux-gnu-gcc" --sysroot "$dir/tools" -O2 -shared -fPIC \
        -I "$root/usr/include/python$version" -idirafter "$root/usr/include" \
        "$source" -o "${source%.c}.$suffix"
done

# Bytecode is the same on every processor, and much quicker to make on this one.
"$host_python" -m compileall -qq -x '/tests?/' "$root/usr/lib/python$version" || true

# Neoverse N1 is the core of Graviton2 and Ampere Altra. qemu would show this machine's own
# /proc/cpuinfo, on which onnxruntime crashes.
mkdir -p "$root/proc"
for core in $(seq 0 $(($(nproc --all) - 1))); do
    printf '%s\t: %s\n' processor "$core" Features "fp asimd atomics fphp asimdhp asimdrdm asimddp" \
        "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x4 "CPU part" 0xd0c "CPU revision" 1
    echo
done >"$root/proc/cpuinfo"

# With -0, sys.executable is this script, so processes that it starts need no binfmt entry.
cat >"$root/usr/bin/python" <<LAUNCHER
#!/bin/sh
exec "$dir/tools/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$root" -0 "\$0" \\
    "$root/usr/bin/python3" "\$@"
LAUNCHER
chmod +x "$root/usr/bin/python"
