#!/usr/bin/env bash
# Builds a wheel that runs on any Linux with glibc 2.28 or later, as PyTorch's own wheels do.
# Usage: tools/build_wheel.sh FOLDER [PYTHON]
# It needs micromamba, which installs conda-forge's compiler and that glibc's headers in .deps/wheel.
# The wheel of Python 3.11, the default, also serves every later one. PYTHON may be 3.10 instead.
set -euo pipefail
if (($# < 1 || $# > 2)); then
    echo "usage: tools/build_wheel.sh FOLDER [PYTHON]" >&2
    exit 2
fi
output=$(realpath -m "$1")
python=${2:-3.11}
cd "$(dirname "$0")/.."

export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
glibc=2.28
machine=$(uname -m)
platform=linux-${machine/x86_64/64}
tools=$(realpath -m ".deps/wheel/$python")
packages=("python=$python" "gcc_impl_$platform=13" "sysroot_$platform=$glibc" zlib cmake ninja pip)
requirements=(scikit-build-core==1.2.1 auditwheel patchelf)

if [[ $(cat "$tools/installed.txt" 2>/dev/null) != "${packages[*]} ${requirements[*]}" ]]; then
    command -v micromamba >/dev/null || { echo "Please install micromamba." >&2; exit 1; }
    rm -rf "$tools"
    micromamba create --quiet --yes --prefix "$tools" --channel conda-forge "${packages[@]}"
    "$tools/bin/python" -m pip install --quiet "${requirements[@]}"
    echo "${packages[*]} ${requirements[*]}" >"$tools/installed.txt"
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PATH=$tools/bin:$PATH CC=$tools/bin/$machine-conda-linux-gnu-gcc
unset CFLAGS CPPFLAGS LDFLAGS
# This compiler would add its own folder to every file's search path for libraries.
"$CC" -dumpspecs | sed -E 's/-rpath +[^ }]+//g' >"$scratch/specs"
CFLAGS="-ffile-prefix-map=$PWD=." LDFLAGS="-specs=$scratch/specs" \
    python -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$scratch" \
    --config-settings "cmake.define.ZLIB_ROOT=$tools" .
auditwheel repair --plat "manylinux_${glibc/./_}_$machine" --only-plat --wheel-dir "$output" \
    "$scratch"/moorage-*.whl
