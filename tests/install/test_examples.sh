#!/usr/bin/env bash
# Builds a copy of the examples against an installed Moorage, with the commands of their README.
# Usage: test_examples.sh BUILD_FOLDER
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset DESTDIR

cmake --install "$1" --prefix "$work/prefix" >/dev/null
libdir=$(dirname "$(find "$work/prefix" -name libmoorage.so)")
export PKG_CONFIG_PATH=$libdir/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
cp -r "$(dirname "$0")/../../examples" "$work/examples"
cd "$work/examples"

# A missing declaration is only a warning for older compilers.
# shellcheck disable=SC2317 # the README's commands call it
cc() { command "$CC" -Werror "$@"; }

eval "$(grep '^rpath=' README.md)"
while read -r line; do
    packages=${line##*--libs }
    # shellcheck disable=SC2086 # several words
    if pkg-config --exists ${packages%)}; then
        eval "$line"
    else
        echo "Skipped for lack of a library: $line"
    fi
done < <(grep '^cc ' README.md)

while read -r source; do
    grep -q "^cc .*$source" README.md || { echo "No command builds $source" >&2; exit 1; }
done < <(find . -name '*.c' -printf '%P\n')

env -u LD_LIBRARY_PATH MOORAGE_BACKEND=host ./kv_offload 8
