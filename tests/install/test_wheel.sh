#!/usr/bin/env bash
# Builds a wheel, and uses it in a new environment, away from the checkout. Then the same with pip
# from a git URL.
# Usage: test_wheel.sh PYTHON, where that interpreter has pip and scikit-build-core.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1 MOORAGE_BACKEND=host

"$python" -m pip wheel --quiet --no-build-isolation --no-deps "$root"
"$python" -m venv new
new/bin/pip install --quiet --no-index moorage-*.whl
package=$(new/bin/python -c 'import moorage; print(moorage.__path__[0])')

# Every file of the package travels, whatever its language.
diff --recursive --exclude=__pycache__ --exclude='*.so' --exclude=bin --exclude=include \
    --exclude=lib "$root/python/moorage" "$package"
diff --recursive "$root/include" "$package/include"
[[ $(new/bin/moorage --version) == "moorage $(new/bin/pip show moorage | sed -n 's/^Version: //p')" ]]

new/bin/moorage run -- grep -q "$package/lib/libmoorage-preload.so" /proc/self/maps
[[ $(env -u PYTHONPATH new/bin/moorage run -- printenv PYTHONPATH) == "$package/torch/site" ]]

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

# The main job, from that wheel and from the last commit.
replays() {
    "$1/bin/moorage" replay "$root/traces/resnet_train.csv.gz" --backend sim --json |
        "$1/bin/python" -c 'import json, sys; assert json.load(sys.stdin)["events"] > 10000'
}
replays new
if git -C "$root" rev-parse HEAD >/dev/null 2>&1; then
    "$python" -m venv cloned
    cloned/bin/pip install --quiet "git+file://$root"
    replays cloned
    cloned/bin/python -c 'import moorage; assert len(moorage.default_context().pool().alloc(5)) == 5'
fi
echo "The wheel works."
