#!/usr/bin/env bash
# Runs programs, in one boot, on a machine with a soft-RoCE NIC and the NUMA nodes and huge pages
# that test_pin_kernel.c expects. The status is 77 if no guest can be had here.
set -euo pipefail
root=$(dirname "$0")/../..

export SOFTROCE_CACHE=${SOFTROCE_CACHE:-$root/.deps/softroce}
export SOFTROCE_SMP=2 SOFTROCE_MEM=1024 SOFTROCE_TIMEOUT=300
export SOFTROCE_APPEND="hugepages=32 numa_balancing=disable" SOFTROCE_ENV=MOORAGE_TEST_GUEST=1
export SOFTROCE_QEMU=
for node in 0 1; do
    SOFTROCE_QEMU+=" -object memory-backend-ram,id=ram$node,size=512M"
    SOFTROCE_QEMU+=" -numa node,nodeid=$node,cpus=$node,memdev=ram$node"
done

programs=() files=()
for program; do
    [[ -x $program ]] || continue # tests/support/built.sh reports those
    programs+=("$(realpath -s "$program")")
    files+=(-f "$program")
done
status=0
"$root/tools/softroce.sh" "${files[@]}" "$root/tests/guest/each.sh" "${programs[@]}" || status=$?
((status != 77)) || echo "Skipped the tests in a virtual machine: ${*##*/}."
exit $status
