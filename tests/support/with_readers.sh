#!/usr/bin/env bash
# Runs Python beside the outside readers of our output, or says that they are missing.
set -euo pipefail
folder=$(dirname "$0")/../../.deps/readers
if [[ ! -e $folder/installed.txt ]] || ! hash chromium mandoc 2>/dev/null; then
    echo "Skipped the tests with a browser and other readers: tools/setup.sh readers installs them."
    exit 77
fi
exec "$folder/bin/python" -B "$@"
