#!/usr/bin/env bash
# Fuzzes each trace reader under ASan and UBSan.
# Usage: tools/fuzz.sh BUILD_FOLDER JOBS [SECONDS], after `tools/setup.sh build test fuzz`.
# Without SECONDS it is a short run from a fixed seed. With them, each reader runs that long, and
# goes on from what earlier such runs found. An input that fails is left in BUILD_FOLDER.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$1
jobs=$2
seconds=${3:-}
samples=tests/cli/samples
readers=(any rmm early_rmm minimalloc recording snapshot profile)

seed() {
    case $1 in
    any)
        cp tests/cli/messy/* "$samples"/* "$2"
        gzip -cn tests/cli/messy/clean.csv >"$2/clean.csv.gz"
        ;;
    rmm) cp tests/cli/messy/{clean,failure_rows,started_late}.csv "$2" ;;
    early_rmm | minimalloc) cp "$samples/$1.csv" "$2" ;;
    recording) cp "$samples"/*.trace "$2" ;;
    profile) cp "$samples/profile.json" "$2" ;;
    snapshot) cp "$samples"/*.pickle "$2" ;;
    esac
}

cmake -S . -B "$folder" --log-level=NOTICE -DCMAKE_C_COMPILER=clang -DMOORAGE_TESTS=ON \
    -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_C_FLAGS="-O1 -g -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION" \
    -DMOORAGE_SANITIZE=fuzzer-no-link,address,undefined >/dev/null
cmake --build "$folder" -j "$jobs" --target "${readers[@]/#/fuzz_}" >/dev/null

for reader in "${readers[@]}"; do
    if [[ -n $seconds ]]; then
        corpus=$folder/corpus/$reader
        length=(-max_total_time="$seconds")
    else
        corpus=$folder/corpus/seeded
        length=(-seed=1 -runs=10000)
        rm -rf "$corpus"
    fi
    mkdir -p "$corpus"
    seed "$reader" "$corpus"
    log=$folder/$reader.log
    if ! "$folder/tests/fuzz/fuzz_$reader" "${length[@]}" -max_len=4096 -timeout=20 \
        -dict=tests/fuzz/words.dict -artifact_prefix="$folder/" "$corpus" >"$log" 2>&1; then
        tail -n 80 "$log" >&2
        exit 1
    fi
    echo "$reader: $(grep DONE "$log")"
done
