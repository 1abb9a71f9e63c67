"""A fork leaves the parent's pinned pages with the device."""

import subprocess
import sys

PROGRAM = """
import os
import moorage

context = moorage.Context("cuda")
pinned, device = context.pool("pinned").alloc(8 << 20), context.pool().alloc(8 << 20)
view, (wait, go) = memoryview(pinned), os.pipe()
view[0] = view[-1] = 7
if os.fork() == 0:
    os.close(go)
    os.read(wait, 1)
    seen, view[-1] = view[-1], 9
    os._exit(seen)

view[0] = 8
context.copy(device, pinned)
context.copy(pinned[1:2], device[:1])
os.close(go)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
assert (view[0], view[1], view[-1]) == (8, 8, 7)
"""


def test_a_child_reads_a_pinned_view_while_the_parent_copies():
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", PROGRAM]
    done = subprocess.run(command, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
