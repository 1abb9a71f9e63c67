"""The RMM resource, in each release of RMM that the build found."""

import os
from ctypes import CDLL, byref, c_bool, c_char_p, c_size_t, c_void_p

import moorage
import pytest
import rig
from rig import MIB, held_by, run

each_release = pytest.mark.parametrize(
    "client", sorted(rig.BUILD.glob("tests/python/librmm_client_*.so")), ids=lambda path: path.stem
)


@each_release
def test_rmm_shares_the_heap_and_its_limit(client):
    # A process of its own, since one holds only one librmm.
    run("import sys, test_rmm; test_rmm.take_turns(sys.argv[1])", str(client))


@each_release
def test_peers_reach_rmms_buffers_and_its_neighbours(client):
    run("import sys, test_rmm; test_rmm.reach(sys.argv[1])", str(client))


@each_release
def test_rmm_spills_and_its_error_says_so(client):
    run("import sys, test_rmm; test_rmm.spill(sys.argv[1])", str(client))


@each_release
def test_an_attachment_spares_the_events_until_it_ends(client):
    run("import sys, test_rmm; test_rmm.attach(sys.argv[1])", str(client))


def attach(path):
    client, size = CDLL(path), c_size_t(MIB)
    client.client_attach.restype = c_void_p

    def allocate(stream):
        pointer = c_void_p()
        assert client.client_alloc(stream, size, byref(pointer)) == 0
        return pointer

    def calls_of_a_pair(stream):
        for _ in range(3):
            client.client_free(stream, size, allocate(stream))
        before = rig.model.rig_driver_calls()
        client.client_free(stream, size, allocate(stream))
        return rig.model.rig_driver_calls() - before

    for default in None, c_void_p(1), c_void_p(2):
        client.client_detach(c_void_p(client.client_attach(default)))
    for tag in range(2):
        owners = [rig.ForeignStream() for _ in range(40)]
        streams = [c_void_p(owner.ptr) for owner in owners]
        earlier = allocate(streams[0])
        attachments = [c_void_p(client.client_attach(stream)) for stream in streams]
        assert max(map(calls_of_a_pair, streams)) <= 2
        later = allocate(streams[0])
        for block in earlier, later:
            rig.write(owners[0].ptr, block.value, MIB, tag)
        client.client_free(streams[0], size, earlier)
        for attachment in attachments:
            client.client_detach(attachment)
        client.client_free(streams[0], size, later)
        assert calls_of_a_pair(streams[0]) > 2
    assert (held_by("rmm"), rig.verdict()) == (0, "")


def spill(path):
    client, pool = CDLL(path), moorage.default_context().pool()
    client.client_complaint.restype = c_char_p
    size, pointer = c_size_t(10 * MIB), c_void_p()
    pool.set_limit(8 * MIB)
    assert client.client_alloc(None, size, byref(pointer)) == 1
    assert b"MOORAGE_SPILL" in client.client_complaint()
    pool.set_spill(8 * MIB)
    # The notice of the first spill is no complaint.
    stderr = os.dup(2)
    os.dup2(1, 2)
    outcome = client.client_alloc(None, size, byref(pointer))
    os.dup2(stderr, 2)
    assert (outcome, pool.stats().spilled_live) == (0, 2 * MIB)
    rig.write(1, pointer.value, 10 * MIB, 1)
    assert rig.verdict() == ""


def reach(path):
    theirs, ours = moorage.default_context().pool("device", 1).alloc(100), c_void_p()
    assert CDLL(path).client_alloc(None, c_size_t(100), byref(ours)) == 0
    rig.write(1, ours.value, 100, 1, device=1)
    rig.write(1, theirs.address, 100, 1, device=0)
    assert rig.verdict() == ""


def take_turns(path):
    client, pool = CDLL(path), moorage.default_context().pool()
    client.client_equals_device.restype = c_bool
    assert [client.client_equals_device(device) for device in (0, 1)] == [True, False]
    pool.set_limit(8 * MIB)
    size, pointer = c_size_t(6 * MIB), c_void_p()
    for tag in range(10):
        stream = rig.ForeignStream()
        with pool.alloc(6 * MIB) as ours:
            rig.write(1, ours.address, 6 * MIB, tag)
            assert client.client_alloc(c_void_p(stream.ptr), size, byref(pointer)) == 1
        assert client.client_alloc(c_void_p(stream.ptr), size, byref(pointer)) == 0
        rig.write(stream.ptr, pointer.value, 6 * MIB, tag)
        assert (held_by("rmm"), held_by("python")) == (6 * MIB, 0)
        client.client_free(c_void_p(stream.ptr), size, pointer)
        assert held_by("rmm") == 0
    assert rig.verdict() == ""
