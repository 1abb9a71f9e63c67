"""Importing leaves the driver alone, so a child of fork can still start it."""

import subprocess
import sys

PROGRAM = """
import os
import moorage

def use():
    context, result = moorage.Context("cuda"), bytearray(4)
    buffer = context.pool().alloc(4, stream=context.create_stream())
    context.copy(buffer, b"mine")
    context.copy(result, buffer)
    assert result == b"mine"
    return buffer

if os.fork() == 0:
    live_at_exit = use()
else:
    assert os.wait()[1] == 0
"""


def test_a_child_forked_after_the_import_uses_the_gpu():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
