#!/usr/bin/env bash
# The libraries that users link hold neither the device model nor a switch for tests. A switch is
# whatever a header declares under a comment that begins "For tests:".
# Usage: test_shipped.sh TESTS_LIBRARY SHIPPED_LIBRARY...
set -euo pipefail
root=$(dirname "$0")/../..

defined() {
    nm --defined-only "$1" | awk 'NF == 3 { print $3 }' | sort -u
}

switches=$(grep -rh -A1 --include='*.h' '/\* For tests:' "$root/src" | grep -oE '\bmr_\w+')
unwanted=$(sort -u <<<"$switches"$'\nmr_sim_open\nmr_sim_ops')

# Were a name wrong, its absence would prove nothing.
unknown=$(comm -23 <(echo "$unwanted") <(defined "$1"))
[[ -z $unknown ]] || { echo "The tests' library lacks: $unknown" && exit 1; }

for library in "${@:2}"; do
    symbols=$(defined "$library")
    grep -qx mr_backend_open <<<"$symbols" || { echo "$library has no private symbols" && exit 1; }
    found=$(comm -12 <(echo "$unwanted") <(echo "$symbols"))
    [[ -z $found ]] || { echo "$library holds: $found" && exit 1; }
done
