"""Copies of tensors' rows, under either allocator. PyTorch's indexing gives the right answers."""

import moorage
import pytest
from isolated import both, stall, torch

LAYERS, BLOCKS, SLOTS = 5, 300, 200


def random_bytes(*shape):
    return torch.randint(0, 256, shape, dtype=torch.uint8, device="cuda")


def out_and_back(context, stream, size, index_of):
    layers = [random_bytes(2, BLOCKS, size) for _ in range(LAYERS)]
    host = torch.zeros(SLOTS, LAYERS, 2, size, dtype=torch.uint8, pin_memory=True)
    slots, (blocks, fresh) = torch.randperm(SLOTS)[:150], torch.randperm(BLOCKS).split(150)
    expected = torch.stack(layers)
    expected[:, :, fresh] = expected[:, :, blocks]
    indexes = [index_of(each) for each in (slots, blocks, fresh)]
    context.copy_blocks(host, layers, indexes[0], indexes[1], stream=stream, axis=(0, 1))
    context.copy_blocks(layers, host, indexes[2], indexes[0], stream=stream, axis=(1, 0))
    torch.cuda.synchronize()
    assert torch.equal(torch.stack(layers), expected)
    assert torch.equal(host[slots], expected[:, :, blocks].permute(2, 0, 1, 3).cpu())
    host[slots] = 0
    assert not host.any()


@both
def test_layers_go_out_and_come_back():
    context, side = moorage.default_context(), torch.cuda.Stream()
    for size, stream in (4096, side), (1001, side.cuda_stream), (40_000, 0):
        for index_of in torch.Tensor.tolist, torch.Tensor.cuda, lambda each: each.int().cuda():
            out_and_back(context, stream, size, index_of)
    context.check_blocks()

    cache, order = random_bytes(30_001, 100), torch.randperm(30_001)
    host = torch.zeros(cache.shape, dtype=torch.uint8, pin_memory=True)
    context.copy_blocks(host, cache, None, order, stream=side)
    side.synchronize()
    assert torch.equal(host, cache[order].cpu())

    for dtype in torch.bfloat16, torch.float8_e4m3fn:
        cache = torch.nn.Parameter(torch.randn(2, 8, 64, device="cuda").to(dtype))
        host = torch.empty(3, 2, 64, dtype=dtype, pin_memory=True)
        context.copy_blocks(host, cache, [0], [7], stream=side, axis=(0, 1))
        context.copy_batch([(host[1], cache[:, 3]), (host[2, 0], cache[0, 1])], stream=side)
        context.copy(host[2, 1], cache[1, 1])
        side.synchronize()
        assert torch.equal(host.float(), cache.detach().float()[:, [7, 3, 1]].transpose(0, 1).cpu())


@both
def test_an_index_on_the_device():
    context, side = moorage.default_context(), torch.cuda.Stream()
    cache, to = random_bytes(8, 4096), torch.zeros(6, 4096, dtype=torch.uint8, device="cuda")
    index, rows = (
        torch.zeros(4, dtype=torch.int64, device="cuda"),
        torch.tensor([7, 8, -1, 2]).cuda(),
    )
    context.copy_blocks(to[1:5], cache, None, index, stream=side)
    torch.cuda.synchronize()

    stall()  # so the copy must wait for the current stream, and the host must not
    to.zero_(), index.copy_(rows)
    context.copy_blocks(to[1:5], cache, None, index, stream=side)
    assert not torch.cuda.current_stream().query()
    side.synchronize()
    assert torch.equal(to[[1, 4]], cache[[7, 2]]) and not to[[0, 2, 3, 5]].any()
    with pytest.raises(moorage.OutOfRangeError, match=r"skipped pair [12]"):
        context.check_blocks()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        context.copy_blocks(to[1:5], cache, None, index, stream=torch.cuda.current_stream())
    for rows in [1, 2, 3, 4], [6, 0, 6, 5]:
        index.copy_(torch.tensor(rows))
        graph.replay()
        assert torch.equal(to[1:5], cache[rows])
    context.check_blocks()
