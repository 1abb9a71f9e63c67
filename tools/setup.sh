#!/usr/bin/env bash
# Installs what the given purposes need and this machine lacks. With nothing lacking it is silent
# and uses no network. With --check it installs nothing: it names the missing packages, and fails.
set -euo pipefail
cd "$(dirname "$0")/.."

missing=()
check_only=false
if [[ ${1:-} == --check ]]; then
    check_only=true
    shift
fi

# need PACKAGE COMMAND...: the Debian package is missing unless the command succeeds.
need() {
    "${@:2}" >/dev/null 2>&1 || missing+=("$1")
}

# links HEADER LIBRARY: whether a C program can use that library.
links() {
    local program status=0
    program=$(mktemp)
    # shellcheck disable=SC2086 # these variables hold several words
    printf '#include <%s>\n' stdarg.h stddef.h stdint.h setjmp.h "$1" |
        cat - <(echo 'int main(void) { return 0; }') |
        ${CC:-cc} ${CPPFLAGS:-} ${CFLAGS:-} -x c - ${LDFLAGS:-} "-l$2" -o "$program" || status=1
    rm -f "$program"
    return "$status"
}

has_python_headers() {
    test -f "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h"
}

has_libfuzzer() {
    echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' |
        clang -fsanitize=fuzzer,address -x c - -o /dev/null
}

find_missing() {
    case $1 in
    build)
        need build-essential links stdio.h c
        need make command -v make
        need cmake command -v cmake
        need zlib1g-dev links zlib.h z
        ;;
    test)
        need libcmocka-dev links cmocka.h cmocka
        need pkg-config command -v pkg-config
        need valgrind command -v valgrind
        ;;
    vm)
        need qemu-system-x86 command -v qemu-system-x86_64
        need busybox-static dpkg -s busybox-static
        need cpio command -v cpio
        need kmod command -v kmod
        need iproute2 env PATH="$PATH:/usr/sbin:/sbin" which rdma
        need ibverbs-providers dpkg -s ibverbs-providers
        ;;
    transports)
        need pkg-config command -v pkg-config
        need libibverbs-dev pkg-config --exists libibverbs
        need libfabric-dev pkg-config --exists libfabric
        need libopenmpi-dev command -v mpicc
        ;;
    hip) need libamdhip64-dev test -f /usr/include/hip/hip_runtime_api.h ;;
    ninja) need ninja-build command -v ninja ;;
    abi) need abigail-tools command -v abidiff ;;
    arm)
        need gcc-aarch64-linux-gnu command -v aarch64-linux-gnu-gcc
        need qemu-user command -v qemu-aarch64
        need libc6-dev:arm64 test -f /usr/lib/aarch64-linux-gnu/libc.so
        need libcmocka-dev:arm64 test -f /usr/lib/aarch64-linux-gnu/libcmocka.so
        need zlib1g-dev:arm64 test -f /usr/lib/aarch64-linux-gnu/libz.so
        ;;
    ucx)
        need pkg-config command -v pkg-config
        need libucx-dev pkg-config --exists ucx-ucs
        ;;
    c++) need g++ command -v "${CXX:-c++}" ;;
    python | charts) need python3-venv python3 -c 'import ensurepip, venv' ;;
    python-headers) need python3-dev has_python_headers ;;
    pytest | adapters)
        find_missing python
        find_missing python-headers
        ;;
    readers)
        find_missing python
        need chromium command -v chromium
        need fonts-dejavu-core test -d /usr/share/fonts/truetype
        need mandoc command -v mandoc
        ;;
    fuzz)
        need clang command -v clang
        need libclang-rt-dev has_libfuzzer
        ;;
    lint)
        find_missing python
        find_missing python-headers
        need git command -v git
        need clang-format command -v clang-format
        need clang-tidy command -v clang-tidy
        need shellcheck command -v shellcheck
        ;;
    *)
        echo "usage: tools/setup.sh [--check] {build|test|vm|transports|hip|ninja|abi|arm|ucx|c++|python|python-headers|pytest|adapters|readers|charts|fuzz|lint}..." >&2
        exit 2
        ;;
    esac
}

give_up() {
    echo "Please install these Debian packages, or your system's equivalents: ${missing[*]}" >&2
    exit 1
}

install_missing() {
    local as_root=()
    command -v apt-get >/dev/null || give_up
    if ((EUID != 0)); then
        command -v sudo >/dev/null || give_up
        as_root=(sudo)
    fi
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    echo "Installing ${missing[*]}"
    [[ ${missing[*]} != *:arm64* ]] || "${as_root[@]}" dpkg --add-architecture arm64
    # One unreachable source fails the update, yet the others may have all that is needed.
    "${apt[@]}" update || true
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" || give_up
}

# make_environment NAME: the copy of the list marks a finished installation of those versions.
make_environment() {
    local list=tools/requirements-$1.txt folder=.deps/$1
    cmp -s "$list" "$folder/installed.txt" && return
    echo "Installing $list in $folder"
    python3 -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check -r "$list"
    cp "$list" "$folder/installed.txt"
}

# CuPy, Numba and RMM take 600 MB, so their tests run only where somebody has asked for them.
add_adapted_packages() {
    local list=tools/requirements-adapters.txt mark=.deps/test/adapters.txt
    make_environment test
    cmp -s "$list" "$mark" && return
    echo "Installing $list in .deps/test"
    .deps/test/bin/pip install --quiet --disable-pip-version-check --no-compile -r "$list"
    cp "$list" "$mark"
}

for purpose in "${@:-}"; do
    find_missing "$purpose"
done
if $check_only; then
    ((${#missing[@]} == 0)) || give_up
    exit
fi
((${#missing[@]} == 0)) || install_missing
[[ " $* " != *" lint "* ]] || make_environment lint
[[ " $* " != *" pytest "* ]] || make_environment test
[[ " $* " != *" adapters "* ]] || add_adapted_packages
[[ " $* " != *" readers "* ]] || make_environment readers
[[ " $* " != *" charts "* ]] || make_environment charts
