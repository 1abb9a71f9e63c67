"""Training past the card gives the bits that it gives with room."""

import contextlib
import gc
import os
import queue
import sys
import threading
import time
from pathlib import Path

import pytest
from isolated import MIB, holds, limit_to, run, stall, take, torch, under

spilling = under("moorage", MOORAGE_SPILL="4GiB", CUBLAS_WORKSPACE_CONFIG=":4096:8")

WIDTH = 1024
ROWS = 4096  # so that an activation has 16 MiB
CARD = 512 * MIB


def pool():
    import moorage

    return moorage.default_context().pool()


def in_ram():
    return pool().stats().spilled_live


def unbound():
    torch.cuda.set_per_process_memory_fraction(1.0)


def layers(count=16, device="cuda"):
    torch.manual_seed(0)
    return [torch.nn.Linear(WIDTH, WIDTH, device=device) for _ in range(count)]


def deep(model, x, each=lambda x: x):
    """Saves outputs, inputs, a mask, and two views of one storage."""
    for layer in model:
        left, right = each(layer(x)).tanh().chunk(2, dim=1)
        x = x + torch.nn.functional.dropout(torch.cat([left * right, right.sin()], dim=1), 0.1)
    return x


def loss_of(model, forward=deep):
    return forward(model, torch.randn(ROWS, WIDTH, device=model[0].weight.device)).square().mean()


def gradients(program):
    model = layers()
    program(model)
    return [layer.weight.grad.cpu() for layer in model]


def same_past_the_card(program):
    unbound()
    expected = gradients(program)
    limit_to(CARD)
    for _ in range(3):
        pool().reset_peaks()
        assert all(map(torch.equal, gradients(program), expected)), program.__name__
        assert pool().stats().peak_spilled > 0
        assert in_ram() < 64 * MIB


def plain(model):
    loss_of(model).backward()


def twice(model):
    loss = loss_of(model)
    loss.backward(retain_graph=True)
    loss.backward()


def second_order(model):
    weights = [layer.weight for layer in model]
    firsts = torch.autograd.grad(loss_of(model), weights, create_graph=True)
    sum(each.square().sum() for each in firsts).backward()


def after_forwards_that_end_early(model):
    loss_of(model)
    with contextlib.suppress(ZeroDivisionError):
        loss_of(model, lambda model, x: deep(model, x) * (1 // 0))
    loss = loss_of(model)
    failing = model[8].weight.register_hook(lambda _: 1 // 0)
    with contextlib.suppress(ZeroDivisionError):
        loss.backward()
    failing.remove()
    del loss
    plain(model)


def changed_behind_autograds_back(model):
    held = []

    def hold(x):
        held.append(x.exp())
        if len(held) > 2:
            held.pop(0).data.mul_(0.5)
        return held[-1]

    loss_of(model, lambda model, x: deep(model, x, hold)).backward()


def changed_on_another_stream(model):
    side = torch.cuda.Stream()

    def forward(model, x):
        x = model[0](x).exp()
        result = x * 2
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            stall()
            x.data.mul_(0.5)
        x.record_stream(side)
        del x
        return deep(model, result)

    loss = loss_of(model, forward)
    torch.cuda.current_stream().wait_stream(side)
    loss.backward()


def on_another_thread_and_stream(model):
    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            plain(model)

    torch.cuda.synchronize()
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    torch.cuda.synchronize()


def with_autocast(model):
    with torch.autocast("cuda"):
        loss = loss_of(model * 2)
    loss.backward()


@spilling
def test_saved_activations_leave_and_the_bits_stay():
    for program in (
        plain,
        twice,
        second_order,
        after_forwards_that_end_early,
        changed_behind_autograds_back,
        changed_on_another_stream,
        on_another_thread_and_stream,
        with_autocast,
    ):
        same_past_the_card(program)
    model = layers()
    loss = loss_of(model)
    # They have left PyTorch's hands, which those on pages in RAM would not have.
    assert torch.cuda.memory_allocated() <= CARD
    assert in_ram() > 256 * MIB
    del loss
    assert in_ram() < 64 * MIB

    saved = torch.randn(ROWS, WIDTH, device="cuda", requires_grad=True).exp()
    loss = deep(model, saved * 2).sum()
    saved.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def checkpointed(model):
    from torch.utils.checkpoint import checkpoint

    def forward(model, x):
        x = checkpoint(deep, model[:2], x, use_reentrant=False)
        return checkpoint(lambda x: deep(model[2:4], x), deep(model[4:], x), use_reentrant=True)

    loss_of(model, forward).backward()


def with_own_hooks(model):
    packed = []

    def forward(model, x):
        x = deep(model[1:], x)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: packed.append(1) or tensor.detach(), lambda tensor: tensor
        ):
            return deep(model[:1], x)

    loss_of(model, forward).backward()
    assert packed


class Marked(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x.mark = 2
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].mark


def with_a_function(model):
    loss_of(model, lambda model, x: Marked.apply(deep(model, x))).backward()


def with_torch_func(model):
    loss = loss_of(model)
    slopes = torch.func.vmap(torch.func.grad(lambda x: x.sin().sum()))(model[0].weight.detach())
    (loss * slopes.mean()).backward()


def with_a_graph_between_the_passes(model):
    loss = loss_of(model)
    graph = torch.cuda.CUDAGraph()
    x = torch.ones(8, device="cuda")
    with torch.cuda.graph(graph):
        doubled = x * 2
    graph.replay()
    (loss * doubled.sum()).backward()


@spilling
def test_it_stands_aside():
    squash = torch.compile(lambda x: x.sin().cos(), backend="aot_eager", fullgraph=True)

    def compiled(model):
        loss_of(model, lambda model, x: squash(deep(model, x))).backward()

    for program in (
        checkpointed,
        with_own_hooks,
        with_a_function,
        with_torch_func,
        compiled,
        with_a_graph_between_the_passes,
    ):
        same_past_the_card(program)


@spilling
def test_optimizer_state_goes_to_ram_and_returns():
    def train(card):
        model = layers(32)
        weights = [layer.weight for layer in model]
        optimizer = torch.optim.AdamW(weights, fused=True)
        placed = []
        for step in range(8):
            # Nothing can move this.
            needed = take(288 * MIB if step < 6 else MIB)
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            optimizer.step()
            optimizer.zero_grad()
            del needed
            placed.append(in_ram())
            if card:
                limit_to(card)
        return [weight.detach().cpu() for weight in weights], placed

    expected, _ = train(None)
    gc.collect()
    found, placed = train(640 * MIB)
    assert all(map(torch.equal, found, expected))
    assert placed[1] < 8 * MIB, "one short step moves nothing"
    assert 160 * MIB <= placed[5] < 256 * MIB, placed
    assert placed[7] < 8 * MIB, placed


@spilling
def test_a_block_returns_between_steps_unless_a_thread_may_use_it():
    weight = torch.ones(8, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    limit_to(CARD)
    filler = take(CARD - 64 * MIB)
    kept = take(256 * MIB, 7)
    address = kept.data_ptr()
    del filler

    done = threading.Event()
    jobs = queue.Queue()

    def work():
        while not done.is_set():
            time.sleep(0.01)

    busy, waiting = threading.Thread(target=work), threading.Thread(target=jobs.get)
    busy.start()
    waiting.start()
    for _ in range(3):
        optimizer.step()
    stayed = in_ram()
    done.set()
    busy.join()
    during = []
    on_the_host = torch.ones(8, requires_grad=True)
    on_the_host.register_hook(lambda _: torch.cuda.empty_cache() or during.append(in_ram()))
    on_the_host.sum().backward()
    for _ in range(4):
        optimizer.step()
    jobs.put(None)
    assert stayed >= 192 * MIB
    assert during == [stayed]
    assert in_ram() == 0
    assert kept.data_ptr() == address
    assert holds(kept, 7)


@spilling
def test_past_the_setting_comes_the_ordinary_error():
    limit_to(CARD)
    model = layers()
    with pytest.raises(torch.OutOfMemoryError, match="may spill"):
        loss_of(model * 8)
    assert pool().stats().peak_spilled <= 4096 * MIB
    plain(model)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two devices")
@spilling
def test_each_device_has_its_own_shortage():
    def split(model):
        for layer in model[8:]:
            layer.to(1)
        loss_of(model, lambda model, x: deep(model[8:], deep(model[:8] * 2, x).to(1))).backward()

    same_past_the_card(split)


def train_on_a_full_card():
    expected = gradients(plain)
    torch.cuda.empty_cache()
    ballast = take(torch.cuda.mem_get_info()[0] - CARD)
    for _ in range(4):
        assert all(map(torch.equal, gradients(plain), expected))
    assert pool().stats().peak_spilled > 256 * MIB
    assert torch.cuda.memory_stats()["num_alloc_retries"] < 16
    del ballast


def test_an_unchanged_program_trains_on_a_full_card():
    program = f"import {__name__} as tests; tests.train_on_a_full_card()"
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    command = ["-m", "moorage", "run", "--spill=4GiB", "--", sys.executable, "-c", program]
    run(command, PYTHONPATH=path)


@under("moorage")
def test_the_error_names_the_setting():
    limit_to(CARD)
    with pytest.raises(torch.OutOfMemoryError, match="MOORAGE_SPILL"):
        take(2 * CARD)
