#!/usr/bin/env bash
# Installs a build, moves the tree, and uses it as an outside project would.
# Usage: test_install.sh BUILD_FOLDER VERSION
set -euo pipefail
outside=$(dirname "$0")/outside
version=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export MOORAGE_BACKEND=host
unset DESTDIR

# expect WHAT ACTUAL EXPECTED
expect() {
    [[ $2 == "$3" ]] && return
    printf '%s: got\n%s\nbut expected\n%s\n' "$@" >&2
    exit 1
}

cmake --install "$1" --prefix "$work/first"
prefix=$work/moved
mv "$work/first" "$prefix"
library=$(find "$prefix" -name libmoorage.so)
libdir=$(dirname "$library")

expect "the command" "$("$prefix/bin/moorage" --version)" "moorage $version"
expect "the manual" "$(grep -o "Moorage $version" "$prefix/share/man/man1/moorage.1")" \
    "Moorage $version"

expect "the preload" \
    "$("$prefix/bin/moorage" run -- grep -om1 '/.*-preload.so' /proc/self/maps)" \
    "$(realpath "$libdir")/libmoorage-preload.so"

cp -a "$prefix" "$work/with space"
expect "the preload from a path with a space" \
    "$("$work/with space/bin/moorage" run -- grep -om1 'with space/.*-preload.so' /proc/self/maps)" \
    "with space${libdir#"$prefix"}/libmoorage-preload.so"

expect "the hook for Python" \
    "$(cd "$(env -u PYTHONPATH "$prefix/bin/moorage" run -- printenv PYTHONPATH)" && echo ./*.py | wc -w)" 2

expect "exported symbols" \
    "$(nm -D --defined-only "$library" | awk '$2 != "A" { sub(/@.*/, ""); print $3 }' | sort)" \
    "$(grep -rhoP '^MOOR_API [^(]*\b\Kmoor_\w+(?=\()' "$prefix/include" | sort)"
expect "libraries needed beside libc's own" \
    "$(readelf -d "$library" | grep NEEDED | grep -vE '\[(libc|libdl|libpthread|ld-linux)[.-]')" ""

export PKG_CONFIG_PATH=$libdir/pkgconfig
expect "pkg-config's version" "$(pkg-config --modversion moorage)" "$version"
read -ra flags < <(pkg-config --cflags --libs moorage)
"$CC" -std=c11 -Wall -Wextra -Wpedantic -Werror "$outside/main.c" "${flags[@]}" -o "$work/with_pc"
expect "a program built with pkg-config" "$(LD_LIBRARY_PATH=$libdir "$work/with_pc")" "$version"

cmake -S "$outside" -B "$work/build" -DCMAKE_PREFIX_PATH="$prefix"
cmake --build "$work/build"
expect "a program on moorage::moorage" "$("$work/build/with_shared")" "$version"
expect "sim under moorage::moorage" "$(MOORAGE_BACKEND=sim "$work/build/with_shared")" "$version"
rm "$libdir"/libmoorage.so*
expect "a program on moorage::static" "$("$work/build/with_static")" "$version"

export MOORAGE_BACKEND=sim
read -ra flags < <(pkg-config --static --cflags --libs moorage)
"$CC" "$outside/main.c" "${flags[@]}" -o "$work/static_with_pc"
expect "sim under moorage::static" "$("$work/build/with_static")" "$version"
expect "sim under pkg-config --static" "$("$work/static_with_pc")" "$version"
"$CC" -fsanitize=address "$outside/main.c" "${flags[@]}" -o "$work/sanitized"
expect "sim under a sanitizer" "$("$work/sanitized")" "$version"
module=libmoorage-sim-$version.so
mv "$libdir/$module" "$work/build"
expect "sim beside a program" "$("$work/build/with_static")" "$version"
expect "sim without its module" "$("$work/static_with_pc" 2>&1 | cut -d: -f1)" \
    "the sim backend's module was not found"
