#!/usr/bin/env bash
# Runs a program on the machine that test_pin_kernel.c expects.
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
exec "$root/tools/softroce.sh" "$@"
