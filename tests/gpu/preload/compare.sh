#!/usr/bin/env bash
# Runs a program without and with the preload. Both runs must succeed and print the same, and the
# preload must have served something.
# Usage: compare.sh PRELOAD PROGRAM [ARGUMENT...]
set -uo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

"${@:2}" >"$folder/stock"
stock=$?
# The loader gives 127 where there is no driver.
((stock != 77 && stock != 127)) || exit 77
LD_PRELOAD=$1 "${@:2}" >"$folder/preloaded" 2>"$folder/said"
preloaded=$?
echo "$(wc -l <"$folder/stock") lines; exit status $stock stock and $preloaded preloaded"
cat "$folder/said"
diff "$folder/stock" "$folder/preloaded" && ((stock == 0 && preloaded == 0)) &&
    grep -q '^moorage: served [1-9]' "$folder/said"
