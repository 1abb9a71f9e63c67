#!/usr/bin/env bash
# Names the programs that were not built because a library is missing. The status is then 77.
status=0
for program; do
    [[ -x $program ]] && continue
    echo "Skipped ${program##*/}, whose library was not found: see tools/setup.sh transports."
    status=77
done
exit $status
