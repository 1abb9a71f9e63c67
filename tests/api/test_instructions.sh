#!/usr/bin/env bash
# Holds the hit paths to a budget of instructions, which unlike time is the same in every run.
# Usage: test_instructions.sh HIT_LOOP
set -euo pipefail
declare -A budgets=([moor_alloc]=275 [moor_free]=197 [moor_lookup]=210)
counts=$(mktemp)
trap 'rm -f "$counts"' EXIT
unset "${!MOORAGE_@}"

calls=$(valgrind --quiet --tool=callgrind --toggle-collect=measured --compress-strings=no \
    --compress-pos=no --callgrind-out-file="$counts" "$1")
status=0
for function in "${!budgets[@]}"; do
    # A call is three lines: the function, how often, and a line number with the cost of it all.
    each=$(awk -v wanted="cfn=$function" -v calls="$calls" \
        '$0 == wanted { getline; getline; sum += $2 } END { print int(sum / calls) }' "$counts")
    echo "$function: $each instructions a call, of ${budgets[$function]}"
    ((each > 10 && each <= budgets[$function])) || status=1
done
exit $status
