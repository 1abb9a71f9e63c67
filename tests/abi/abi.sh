#!/usr/bin/env bash
# Compares the library's binary interface with that of the last release, or records it at a release.
# Functions and enumerators may be added, and fields at the end of a struct.
# Usage: abi.sh {check|record} LIBMOORAGE_SO
set -euo pipefail
here=$(dirname "$0")
record=$here/libmoorage.abi
command -v abidiff >/dev/null || {
    echo "skipped: abidiff is not installed (tools/setup.sh abi)"
    exit 77
}

describe() {
    abidw --headers-dir "$here/../../include/moorage" --drop-private-types \
        --exported-interfaces-only --no-corpus-path --no-comp-dir-path --no-show-locs \
        --no-elf-needed --type-id-style hash "$1" | sed "s| path='[^']*/src/| path='src/|"
}

case $1 in
record) describe "$2" >"$record" ;;
check)
    present=$(mktemp)
    trap 'rm -f "$present"' EXIT
    describe "$2" >"$present"
    abidiff --no-added-syms --suppressions "$here/allowed.txt" "$record" "$present"
    ;;
*) exit 2 ;;
esac
