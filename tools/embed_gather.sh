#!/usr/bin/env bash
# Compiles the gather kernel to the PTX that the library embeds. Needs clang, but no CUDA toolkit.
# With --check it needs neither, and says whether either file has changed without the other.
set -euo pipefail
cd "$(dirname "$0")/../src/backend/cuda"
source=gather.cu
output=gather_ptx.inc

# The first line of the output, from the rest of it on standard input.
stamp() {
    echo "/* Made by tools/embed_gather.sh: $(cat "$source" ../block_launch.h - | sha256sum | cut -c 1-32) */"
}

case ${1:-} in
--check)
    [[ $(head -n 1 "$output") == "$(tail -n +2 "$output" | stamp)" ]] && exit
    echo "$output does not match $source: run tools/embed_gather.sh" >&2
    exit 1
    ;;
"") ;;
*)
    echo "usage: tools/embed_gather.sh [--check]" >&2
    exit 2
    ;;
esac

# Every CUDA 12 driver compiles this target and version, for every device that it supports. Loops
# that are not unrolled would keep their vectors in memory.
ptx=$("${CLANG:-clang}" -x cuda --cuda-device-only --cuda-path=/nonexistent -nocudainc -nocudalib \
    --cuda-gpu-arch=sm_50 -Xclang -target-feature -Xclang +ptx60 -O3 -Wall -Wextra -Werror \
    -mllvm -unroll-threshold=2000 -I../.. -S "$source" -o -)
if grep -q '\.local' <<<"$ptx"; then
    echo "this compiler puts the kernel's variables in memory, which is slow" >&2
    exit 1
fi
body=$(
    sed -n 's/^\.maxntid \([0-9]*\).*/#define GATHER_THREADS \1/p' <<<"$ptx" | uniq
    echo "static const char gather_ptx[] ="
    sed -E 's|//.*||; s/[[:space:]]+/ /g; s/^ | $//g; /^$/d; s/.*/"&\\n"/' <<<"$ptx"
    echo ";"
)
printf '%s\n' "$(stamp <<<"$body")" "$body" >"$output"
