#!/bin/sh
# Inside the guest: runs each program, and fails if any did.
status=0
for program; do
    echo "== ${program##*/}"
    "$program" || { echo "${program##*/} FAILED with status $?"; status=1; }
done
exit $status
