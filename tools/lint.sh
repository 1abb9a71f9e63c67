#!/usr/bin/env bash
# Checks the format and lints all code, and goes on after a finding so that one run shows them all.
# Usage: tools/lint.sh BUILD_FOLDER JOBS, after `tools/setup.sh build test c++ lint`.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$1
jobs=$2
failed=()

# Files that match, new ones too, each ended by a NUL.
files() {
    git ls-files -z --cached --others --exclude-standard -- "$@" | sort -zu |
        while IFS= read -r -d '' file; do
            [[ ! -e $file ]] || printf '%s\0' "$file"
        done
}

# check NAME COMMAND...: runs the command on the files named on standard input.
check() {
    echo "== $1"
    xargs -0 -r "${@:2}" || failed+=("$1")
}

# clang-tidy needs a file's compile command, and some files compile only beside a vendor's SDK.
compiled_files() {
    files '*.c' '*.cpp' | while IFS= read -r -d '' file; do
        if grep -qF "/$file\"" "$folder/compile_commands.json"; then
            printf '%s\0' "$file"
        else
            echo "clang-tidy skips $file, which this configuration does not compile" >&2
        fi
    done
}

cuda=OFF
! command -v nvcc >/dev/null || cuda=ON
cmake -S . -B "$folder" --log-level=NOTICE -DMOORAGE_TESTS=ON -DMOORAGE_BENCH=ON \
    -DMOORAGE_PYTHON=ON -DMOORAGE_BENCH_CUDA=$cuda -DMOORAGE_GPU_TESTS=$cuda >/dev/null

check clang-format clang-format --dry-run --Werror < <(files '*.[ch]' '*.[ch]pp' '*.cu' '*.cuh' '*.js')
check shellcheck shellcheck < <(files '*.sh' .ci/run)
check "ruff format" .deps/lint/bin/ruff format --check < <(files '*.py' '*.pyi')
check "ruff check" .deps/lint/bin/ruff check < <(files '*.py' '*.pyi')
check mypy .deps/lint/bin/mypy --strict < <(files '*.py' ':!tests/')
# The analyzer learns invariants from assertions. Even a quiet clang-tidy counts what it hid.
# shellcheck disable=SC2016 # the inner shell expands these
check clang-tidy -n 1 -P "$jobs" bash -o pipefail -c \
    'clang-tidy -p "$0" --quiet --extra-arg=-UNDEBUG "$1" 2>&1 | sed "/ warnings\? generated/d"' \
    "$folder" < <(compiled_files)

if ((${#failed[@]} != 0)); then
    printf 'Failed: %s\n' "${failed[@]}" >&2
    exit 1
fi
