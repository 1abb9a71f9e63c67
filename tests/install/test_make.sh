#!/usr/bin/env bash
# On a machine that seems to lack a compiler, only the targets that say so install packages.
set -euo pipefail
cd "$(dirname "$0")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for tool in apt-get sudo; do
    printf '#!/bin/sh\necho "$*" >>"%s/calls"\nexit 1\n' "$scratch" >"$scratch/$tool"
    chmod +x "$scratch/$tool"
done

# Each run must fail, name the package, and build nothing.
try() {
    : >"$scratch/calls"
    if PATH=$scratch:$PATH CC=false MAKEFLAGS='' make "$@" BUILD="$scratch/build" \
        PREFIX="$scratch/prefix" >"$scratch/output" 2>&1; then
        return 1
    fi
    grep 'Please install .* build-essential' "$scratch/output"
    [[ ! -e $scratch/build ]]
}

for target in "" python install; do
    try ${target:+"$target"}
    [[ ! -s $scratch/calls ]]
done
for target in demo test; do
    try "$target"
    grep -q 'install .* build-essential' "$scratch/calls"
done
