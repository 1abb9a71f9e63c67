#!/usr/bin/env bash
# Uses a wheel away from the checkout, installed in each of pip's ways. Then the same with pip from a
# git URL.
# Usage: test_wheel.sh PYTHON STAND_IN [WHEEL]. That interpreter has pip and scikit-build-core, and
# the folder STAND_IN has the stand-in for CUDA's driver. Without WHEEL, one is built.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
stand_in=$(realpath "$2")
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
trap 'echo "$0:$LINENO: failed: $BASH_COMMAND" >&2' ERR
set -E
[[ -z ${3:-} ]] || cp "$3" "$scratch"
cd "$scratch"
unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore MOORAGE_BACKEND=host

[[ -n ${3:-} ]] || "$python" -m pip wheel --quiet --no-build-isolation --no-deps "$root"
"$python" -m venv --system-site-packages new
new/bin/pip install --quiet --no-index --ignore-installed moorage-*.whl
package=$(new/bin/python -c 'import moorage; print(moorage.__path__[0])')

# Every file of the package travels, whatever its language.
diff --recursive --exclude=__pycache__ --exclude='*.so' --exclude=bin --exclude=include \
    --exclude=lib "$root/python/moorage" "$package"
diff --recursive "$root/include" "$package/include"
[[ $(new/bin/moorage --version) == "moorage $(new/bin/pip show moorage | sed -n 's/^Version: //p')" ]]

# No file looks for libraries in a folder of the machine that built it.
paths=$(readelf --dynamic new/bin/moorage "$package"/*.so "$package"/lib/* | grep 'R[UN]*PATH')
[[ $paths != *[[:]/* ]]

# C code built with the package's paths shares its default context.
cat >user.c <<'END'
#include <moorage/client.h>
moor_status knows(void *pointer)
{
    moor_context *context;
    moor_info info = MOOR_INFO_INIT;
    moor_status status = moor_context_default(&context);
    return status == MOOR_OK ? moor_lookup(context, pointer, 1, &info) : status;
}
END
new/bin/python - <<'END'
import ctypes, os, subprocess
import moorage

assert moorage.library_path().is_relative_to(moorage.__path__[0])
paths = [f"-I{moorage.include_path()}", moorage.library_path()]
subprocess.check_call([*os.getenv("CC", "cc").split(), "-shared", "-fPIC", "user.c", *paths])
buffer = moorage.default_context().pool().alloc(5)
memoryview(buffer)[:] = b"wheel"
assert ctypes.string_at(buffer.address, 5) == b"wheel"
assert ctypes.CDLL("./a.out").knows(ctypes.c_void_p(buffer.address)) == 0
END

# The library finds the device model, which the command has built in.
MOORAGE_BACKEND=sim new/bin/python -c 'import moorage; moorage.default_context().pool().alloc(5)'

# shellcheck disable=SC2086 # CXX may hold several words
${CXX:-c++} -g -O1 "$root/tests/python/holders.cpp" "$stand_in/libcuda.so.1" -o solver
cat >hold.py <<'END'
import ctypes, json, os, subprocess, sys
from ctypes import byref, c_size_t, c_void_p

driver, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
assert driver.cuCtxPushCurrent_v2(context) == 0
assert driver.cuMemAlloc_v2(byref(c_void_p()), c_size_t(6 << 20)) == 0
shown = subprocess.check_output([*sys.argv[1:], "top", "--json", str(os.getpid())])
assert json.loads(shown)["processes"][0]["memory"][0]["live_bytes"] == 6 << 20, shown
END

# works PACKAGE COMMAND...: replay, the preload, the report and top, with that package's files.
works() (
    local found=$1 said
    shift
    "$@" replay "$root/traces/resnet_train.csv.gz" --backend sim --json |
        "$python" -c 'import json, sys; assert json.load(sys.stdin)["events"] > 10000'
    "$@" run --strict -- grep -qF "$found/lib/libmoorage-preload.so" /proc/self/maps
    [[ $("$@" run -- printenv PYTHONPATH) == "$found/torch/site" ]]

    export MOORAGE_BACKEND=cuda LD_LIBRARY_PATH=$stand_in MOORAGE_LIMIT=256MiB
    rm -f memory.html
    said=$("$@" run --report memory.html -- ./solver 2>&1) || [[ $? == 1 ]]
    [[ $said == *"a request for 1.00 GiB failed"*"64.00 MiB"*"solver::Grid::grow ("* ]]
    grep -q '</html>' memory.html
    said=$("$@" run --strict -- "$python" hold.py "$@" 2>&1) || { echo "$said" >&2; false; }
)

# The command is the native program, which starts in a millisecond.
cmp new/bin/moorage "$package/bin/moorage"
works "$package" new/bin/moorage
works "$package" new/bin/python -m moorage
ln -s new/bin/moorage linked
works "$package" ./linked

new/bin/pip install --quiet --no-index --target "odd [folder]" moorage-*.whl
works "$scratch/odd [folder]/moorage" "odd [folder]/bin/moorage"

# Beside another release that an older Python has under the same prefix.
older=user/lib/python3.1/site-packages
mkdir -p $older/moorage-0.0.1.dist-info
cp -r "$package" $older
PYTHONUSERBASE=$scratch/user new/bin/pip install --quiet --no-index --user --ignore-installed \
    --no-warn-script-location moorage-*.whl
works "$(PYTHONUSERBASE=$scratch/user new/bin/python -m site --user-site)/moorage" user/bin/moorage

if git -C "$root" rev-parse HEAD >/dev/null 2>&1; then
    "$python" -m venv cloned
    cloned/bin/pip install --quiet "git+file://$root@$(git -C "$root" rev-parse HEAD)"
    works "$(cloned/bin/python -c 'import moorage; print(moorage.__path__[0])')" cloned/bin/moorage
    cloned/bin/python -c 'import moorage; assert len(moorage.default_context().pool().alloc(5)) == 5'
fi
echo "The wheel works."
