"""A program that flips only the driver's peer switch reaches the adapters' memory."""

from rig import run

START = """
import os, sys
import moorage, rig
from moorage._client import Client

context, client = moorage.default_context(), Client("cupy")

def reached(block):
    return [rig.model.rig_may_use(device, block.address) for device in (0, 1)]
"""


def test_from_a_device_that_has_allocated_nothing():
    program = 'print(reached(client.alloc("device", 0, 100, 1)), rig.model.rig_opened())'
    assert run(START + program) == "[1, 1] 1\n"


def test_another_librarys_earlier_array():
    program = """
theirs = context.pool("device", 1).alloc(100)
print(reached(theirs))
client.alloc("device", 0, 100, 1)
print(reached(theirs))
"""
    assert run(START + program) == "[0, 1]\n[1, 1]\n"


def test_a_later_buffer():
    program = """
client.alloc("device", 0, 100, 1)
print(reached(context.pool("device", 1).alloc(100)))
"""
    assert run(START + program) == "[1, 1]\n"


def test_plain_allocations_are_left_to_the_switch():
    start = 'import os; os.environ["MOORAGE_POLICY"] = "segmented"' + START
    program = 'print(reached(client.alloc("device", 0, 100, 1)), rig.model.rig_opened())'
    assert run(start + program) == "[1, 0] 1\n"
