#!/usr/bin/env bash
# Holds calls to about the same count of instructions among ten times as many pages, streams, pools
# or leases. Usage: test_growth.sh GROWTH_LOOP
set -euo pipefail
shopt -s inherit_errexit
loop=$1
counts=$(mktemp)
trap 'rm -f "$counts"' EXIT
unset "${!MOORAGE_@}"
status=0

# cost CASE N: the instructions of one step, less those of the model, which stands for the driver.
cost() {
    local steps
    steps=$(valgrind --quiet --tool=callgrind --toggle-collect=measured --compress-strings=no \
        --compress-pos=no --callgrind-out-file="$counts" "$loop" "$1" "$2")
    # A call into another object is that object, the function, how often, and the cost of it all.
    awk -v steps="$steps" '
        /^summary:/ { sum += $2 }
        /^ob=/ { inside = /libmoorage-sim/ }
        /^cob=.*libmoorage-sim/ && !inside { while ($0 !~ /^calls=/) getline; getline; sum -= $2 }
        END { print int(sum / steps) }' "$counts"
}

# within PERCENT CASE N OTHER_CASE OTHER_N: the second costs at most that share of the first.
within() {
    local first second
    first=$(cost "$2" "$3")
    second=$(cost "$4" "$5")
    echo "$2 at $3: $first instructions a step; $4 at $5: $second, of $((first * $1 / 100))"
    ((first > 10 && second > 10 && second * 100 <= first * $1)) || status=1
}

flat() {
    within 110 "$1" 100 "$1" 1000
}

flat capped_pair
flat capped_release
within 300 uncapped_pair 1000 capped_pair 1000
flat new_private_pool
flat private_pair
flat private_pool_again
within 150 tag_walk 100 tag_walk 1000 # it sorts
flat new_stream
flat borrowed_pair
flat new_host
flat evicting_lease
flat spilled_block
# Up to 512 free pages in RAM, a miss looks at them all.
within 120 spill_among_free_ram 600 spill_among_free_ram 6000
flat capped_among_free_ram
flat failure_among_pages
# It bisects the extents, and the cost of its calls of malloc varies with the layout of the C heap.
within 120 miss_among_pages 100 miss_among_pages 1000
# Up to 512 free ranges and pages, a miss or a trim looks at them all.
within 120 miss_among_ranges 600 miss_among_ranges 6000
within 120 miss_among_free_pages 600 miss_among_free_pages 6000
within 130 compact_among_holes 1200 compact_among_holes 12000
within 130 compact_miss_at_limit 1200 compact_miss_at_limit 12000
within 130 segment_miss 1200 segment_miss 12000
within 110 trim_among_ranges 600 trim_among_ranges 6000
flat trim_among_streams
flat pool_stats
flat reset_peaks
flat private_stats
flat nic_stats
flat device_usage
flat destroy_pool
flat export
flat lookup
flat detach
# Among so many, the stream is found in a tree.
within 150 raw_pair 100 raw_pair 1000
exit $status
