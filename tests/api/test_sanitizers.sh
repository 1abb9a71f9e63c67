#!/usr/bin/env bash
# ASan and Valgrind find misuse of host blocks in the checking mode, and object to nothing else.
# Usage: test_sanitizers.sh PLAIN_PROGRAM ASAN_PROGRAM
set -euo pipefail
export MOORAGE_BACKEND=host MOORAGE_CHECK=1
valgrind=(valgrind --quiet --error-exitcode=1 "$1")

# expect FINDING COMMAND...: with an empty finding, a silent success.
expect() {
    local output status=0
    output=$("${@:2}" 2>&1) || status=$?
    if [[ -z $1 ]]; then
        [[ $status == 0 && -z $output ]] && return
    else
        [[ $status == 1 && $output == *"$1"* ]] && return
    fi
    printf '%s: expected "%s", but got status %s and\n%s\n' "${*:2}" "$1" "$status" "$output" >&2
    exit 1
}

for kind in host pinned; do
    expect "" "$2" $kind none
    expect use-after-poison "$2" $kind overrun
    expect use-after-poison "$2" $kind after-free
done
expect "" env MOORAGE_CHECK=0 "$2" host overrun
expect "" "${valgrind[@]}" pinned none
expect "Invalid read" "${valgrind[@]}" pinned overrun
expect "Invalid read" "${valgrind[@]}" host after-free
expect "uninitialised value" "${valgrind[@]}" host unwritten
