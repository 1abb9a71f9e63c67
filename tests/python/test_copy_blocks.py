"""Rows of strided arrays, chosen by indexes. NumPy's indexing gives the right answers."""

import ctypes
import sys
from types import SimpleNamespace

import moorage
import numpy as np
import pytest
from rig import native
from test_copies import OnlyDLPack

LAYERS, BLOCKS, SLOTS = 3, 12, 7


class Device:
    """An array on the device. Only the library may touch the bytes of `view`."""

    def __init__(self, ctx, values):
        self.ctx, self.values, self.buffer = ctx, values, ctx.pool().alloc(values.nbytes)
        ctx.copy(self.buffer, values)
        there = (ctypes.c_char * values.nbytes).from_address(self.buffer.address)
        self.view = np.ndarray(values.shape, values.dtype, there)

    def read(self):
        found = np.empty_like(self.values)
        self.ctx.copy(found, self.buffer)
        return found


def numbered(*shape, first=0):
    return np.arange(first, first + np.prod(shape), dtype=np.int16).reshape(shape)


def pinned(ctx, *shape):
    array = np.ndarray(shape, np.int16, ctx.pool("pinned").alloc(2 * int(np.prod(shape))))
    array[...] = -1
    return array


@pytest.mark.parametrize("where", ["list", "host", "column", "device"])
def test_a_cache_of_layers_goes_out_and_comes_back(ctx, where):
    stream, host = ctx.create_stream(), pinned(ctx, SLOTS, LAYERS, 2, 4, 8)
    layers = [Device(ctx, numbered(2, BLOCKS, 4, 8, first=1000 * i)) for i in range(LAYERS)]
    views = [OnlyDLPack(layer.view) for layer in layers]
    slots, blocks, fresh = [6, 0, 3], [1, 11, 4], [2, 5, 0]
    kept = []

    def index(rows):
        if where == "device":
            kept.append(Device(ctx, np.array(rows, np.int32)))
            return kept[-1].view
        return {"list": rows, "host": np.array(rows), "column": np.c_[rows, rows][:, 1]}[where]

    ctx.copy_blocks(host, views, index(slots), index(blocks), stream=stream, axis=(0, 1))
    ctx.copy_blocks(views, host, index(fresh), index(slots), stream=native(stream), axis=(-3, 0))
    stream.synchronize()
    ctx.check_blocks()
    assert (np.delete(host, slots, 0) == -1).all()
    for number, layer in enumerate(layers):
        assert (host[slots, number] == layer.values[:, blocks].swapaxes(0, 1)).all()
        expected = layer.values.copy()
        expected[:, fresh] = expected[:, blocks]
        assert (layer.read() == expected).all()


def scrambled(random, base):
    """A view with the axes in any order and some of them thinned or reversed, and its row axis."""
    steps = [random.choice([1, 2]), *random.choice([1, 1, 2, -1], base.ndim - 1)]
    order = random.permutation(base.ndim)
    view = base[tuple(slice(None, None, step) for step in steps)]
    return view[:4, :3, :2, :5].transpose(order), int(np.argmin(order))


def test_any_strides_give_what_numpy_does(ctx):
    random, stream = np.random.default_rng(1), ctx.create_stream()
    for _ in range(200):
        whole = np.zeros((8, 6, 4, random.choice([9, 10])), np.int16)
        to, to_axis = scrambled(random, whole)
        source, source_axis = scrambled(random, numbered(8, 6, 4, 10, first=1))
        rows = random.permutation(4)[:3]
        ctx.copy_blocks(to, source, rows, None, stream=stream, axis=(to_axis, source_axis))
        taken = np.moveaxis(source, source_axis, 0)[:3].reshape(3, -1)
        assert (np.moveaxis(to, to_axis, 0)[rows].reshape(3, -1) == taken).all()
        assert np.count_nonzero(whole) == taken.size


def test_arrays_that_are_permuted_alike_make_one_plane():
    reader = moorage._memory.Reader(0, 0)
    to, source = (numbered(5, 4, 3, 8).transpose(0, 2, 1, 3) for _ in range(2))
    assert len(reader.planes(to, 0, source, 0)[0]) == moorage._memory._PLANE.size


def test_a_batch_takes_strided_arrays(ctx):
    stream, host, cache = ctx.create_stream(), pinned(ctx, 2, 8), Device(ctx, numbered(2, 5, 8))
    ctx.copy_batch([(host, OnlyDLPack(cache.view[:, 3]))], stream=stream)
    stream.synchronize()
    assert (host == cache.values[:, 3]).all()


def test_a_long_batch_goes_in_groups_and_names_a_refused_pair(ctx):
    stream, host, size = ctx.create_stream(), pinned(ctx, 14, 1 << 19), 1 << 20
    device = ctx.pool().alloc(14 * size)
    ctx.fill(device, 0)
    pairs = [(row, device[i * size : (i + 1) * size]) for i, row in enumerate(host)]
    ctx.copy_batch(pairs, stream=stream)
    stream.synchronize()
    assert not host.any()
    pairs[7] = device[:5], device[3:8]
    with pytest.raises(moorage.OverlapError, match=r"^transfer 7: "):
        ctx.copy_batch(pairs, stream=stream)


def test_a_bad_index_on_the_device_is_skipped_and_reported(ctx):
    stream, host, cache = ctx.create_stream(), pinned(ctx, 3, 8), Device(ctx, numbered(5, 8))
    index = Device(ctx, np.array([4, 5, 0]))
    ctx.copy_blocks(host, cache.view, None, index.view, stream=stream)
    stream.synchronize()
    assert (host[[0, 2]] == cache.values[[4, 0]]).all() and (host[1] == -1).all()
    with pytest.raises(moorage.OutOfRangeError, match="skipped pair 1"):
        ctx.check_blocks()
    ctx.check_blocks()


GOOD = numbered(4, 8)


@pytest.mark.parametrize(
    ("error", "words", "changes"),
    [
        (moorage.OutOfRangeError, "row 4 of the source", {"source_index": [0, 4]}),
        (moorage.OutOfRangeError, "row -1 of the destination", {"to_index": [0, -1]}),
        (ValueError, "different numbers", {"to_index": [0]}),
        (ValueError, "different numbers", {"to_index": None, "source_index": None}),
        (TypeError, "integers", {"to_index": np.zeros(2)}),
        (TypeError, "integers", {"to_index": np.zeros(2, np.int16)}),
        (TypeError, "integers", {"to_index": np.zeros(2, ">i8")}),
        (TypeError, "mask", {"to_index": [True, False]}),
        (moorage.OutOfRangeError, "64 bits", {"to_index": [0, 1 << 70]}),
        (TypeError, "integer", {"to_index": [0.0, 1.0]}),
        (ValueError, "one dimension", {"to_index": np.zeros((2, 1), np.int64)}),
        (ValueError, "reversed", {"to_index": np.arange(2)[::-1]}),
        (ValueError, "has 16 bytes and a row of the source 32", {"source": [GOOD, GOOD]}),
        (ValueError, "number of rows", {"source": [GOOD[:, :4], GOOD[:3, :4]]}),
        (ValueError, "empty", {"source": []}),
        (ValueError, "backwards", {"source": GOOD[::-1]}),
        (ValueError, "axis", {"axis": 2}),
        (ValueError, "read-only", {"to": np.broadcast_to(GOOD, (4, 8))}),
        (TypeError, "no stream", {"stream": True}),
    ],
)
def test_a_bad_call_changes_nothing(ctx, error, words, changes):
    to = np.zeros((3, 8), np.int16)
    good = {"to": to, "source": GOOD, "to_index": [0, 1], "source_index": [2, 3], "stream": 0}
    with pytest.raises(error, match=words):
        ctx.copy_blocks(**good | changes)
    assert not to.any()


def test_no_rows_is_no_work(ctx):
    ctx.copy_blocks(GOOD.copy(), GOOD, [], [], stream=0)
    ctx.copy_blocks(GOOD[:, :0].copy(), GOOD[:, :0], [1], [2], stream=0)


class Tensor:
    """What is asked of PyTorch's. Only `__dlpack__` makes a stream wait for the current one."""

    is_cuda = True
    requires_grad = False
    itemsize = 2

    def __init__(self, array, kind, waiters):
        self.array, self.kind, self.waiters = array, kind, waiters
        self.shape, self.nbytes = array.shape, array.nbytes
        self.is_conj = self.is_neg = lambda: False
        self.is_contiguous = lambda: array.flags.c_contiguous
        self.get_device = lambda: 0
        self.data_ptr = lambda: array.ctypes.data
        self.stride = lambda: tuple(each // 2 for each in array.strides)

    def __dlpack_device__(self):
        return self.kind, 0

    def __dlpack__(self, stream=-1, **options):
        self.waiters.append(stream)
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize(("kind", "default"), [(2, 1), (10, 0)], ids=["cuda", "rocm"])
@pytest.mark.parametrize("call", ["copy_batch", "copy_blocks"])
def test_the_stream_first_waits_for_pytorchs(ctx, monkeypatch, call, kind, default):
    torch = SimpleNamespace(Tensor=Tensor, nn=SimpleNamespace(Parameter=Tensor))
    monkeypatch.setitem(sys.modules, "torch", torch)
    side, cache = ctx.create_stream(), Device(ctx, numbered(3, 1, 8))
    for stream, number in (side, side.__cuda_stream__()[1]), (0, default):
        waiters, to = [], Device(ctx, numbered(3, 1, 8, first=99))
        copies, layers = (
            [Tensor(each, kind, waiters) for each in at] for at in (to.view, cache.view)
        )
        if call == "copy_batch":
            ctx.copy_batch(zip(copies, layers, strict=True), stream=stream)
        else:
            ctx.copy_blocks(copies, layers, None, None, stream=stream)
        side.follow(None)
        side.synchronize()
        assert waiters == [number] and (to.read() == cache.values).all()
