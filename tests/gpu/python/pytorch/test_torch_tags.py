"""Sleep in real code: loaders' threads, autograd's, tensors that exist, and other processes."""

import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import moorage.torch
import pytest
from isolated import GIB, MIB, holds, moorage_only, take, torch


def requested(tag):
    return moorage.default_context().tags()[tag].requested


@moorage_only
def test_threads_follow_the_tag_of_whoever_gives_them_work():
    kept, go = [], threading.Event()
    stranger = threading.Thread(target=lambda: go.wait() and kept.append(take(MIB)))
    stranger.start()
    older, newer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
    older.submit(int).result()
    with moorage.torch.tag("weights"):
        go.set()
        started = threading.Thread(target=lambda: kept.append(take(2 * MIB)))
        started.start()
        kept += older.submit(take, 4 * MIB).result(), newer.submit(take, 8 * MIB).result()
        stranger.join(), started.join()
    with moorage.torch.tag("other"):
        kept.append(newer.submit(take, 16 * MIB).result())
    kept.append(newer.submit(take, 32 * MIB).result())
    assert (requested("weights"), requested("other")) == (14 * MIB, 16 * MIB)


@moorage_only
def test_from_pretrained_sleeps_whole_and_is_held_once():
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(hidden_size=1024, intermediate_size=2816, num_hidden_layers=4)
    with tempfile.TemporaryDirectory() as folder:
        with torch.device("cuda"):
            saved = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        saved.save_pretrained(folder)
        saved.cpu()
        with moorage.torch.tag("weights"):
            model = AutoModelForCausalLM.from_pretrained(folder, device_map="cuda")
    size = sum(each.nbytes for each in model.parameters())
    torch.cuda.empty_cache()
    assert size <= requested("weights") <= torch.cuda.memory_reserved() < 1.25 * size
    assert moorage.default_context().sleep("weights").copied >= size
    assert torch.cuda.memory_reserved() <= 4 * MIB
    moorage.default_context().wake()
    assert all(map(torch.equal, model.cpu().parameters(), saved.parameters()))


@moorage_only
def test_gradients_sleep_and_temporaries_go():
    context = moorage.default_context()
    torch.nn.Linear(8, 8).cuda()(torch.ones(8, 8, device="cuda")).sum().backward()  # workspaces
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    with moorage.torch.tag("trainer"):
        layer = torch.nn.Linear(8192, 8192, bias=False, device="cuda")
        layer(torch.ones(8, 8192, device="cuda")).sum().backward()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        take(1, 1)
    with moorage.torch.tag("trainer"):
        take(GIB)
    torch.cuda.empty_cache()
    assert 512 * MIB <= requested("trainer") <= context.tags()["trainer"].reserved < 640 * MIB
    context.sleep("trainer")
    assert torch.cuda.memory_reserved() <= before + 4 * MIB
    context.wake(release=True)
    assert holds(layer.weight.grad, 8) and context.pool("pinned").stats().reserved <= 2 * MIB


def first_under_a_tag(work):
    """Whatever `work` leaves behind is PyTorch's own, and it needs that again during the sleep."""
    with moorage.torch.tag("first"):
        kept = take(MIB)
        expected = work()
    assert requested("first") == kept.nbytes and torch.cuda.memory_allocated() > kept.nbytes
    moorage.default_context().sleep("first", drop=True)
    return expected, work()


def products():
    """So long and thin that cuBLAS and cuBLASLt split them, and so use their workspaces."""
    layer = torch.nn.Linear(1 << 16, 16, device="cuda")
    torch.nn.init.ones_(layer.weight), torch.nn.init.ones_(layer.bias)
    wide = torch.ones(16, 1 << 16, device="cuda")
    small = torch.ones(16, 16, device="cuda", requires_grad=True)
    (wide.T @ small).sum().backward()
    return [each.max().item() for each in (layer(wide), wide @ wide.T, small.grad)]


@moorage_only
def test_workspaces_do_not_sleep():
    side = torch.cuda.Stream()

    def work():
        with torch.cuda.stream(side):
            return products(), other_thread.submit(products).result()

    with ThreadPoolExecutor(1) as other_thread:
        assert first_under_a_tag(work) == (([65537, 65536, 65536],) * 2,) * 2


@moorage_only
def test_the_dropout_state_of_cudnn_does_not_sleep():
    def work():
        layers = torch.nn.LSTM(8, 8, num_layers=2, dropout=0.5, device="cuda")
        return layers(torch.ones(4, 4, 8, device="cuda"))[0].isfinite().all().item()

    assert first_under_a_tag(work) == (True, True)


@moorage_only
def test_graphs_share_no_memory_that_sleeps():
    context, generator = moorage.default_context(), torch.Generator("cuda")
    wide = torch.ones(16, 1 << 16, device="cuda")
    assert holds(wide @ wide.T, 1 << 16)

    def capture():
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(generator)
        with torch.cuda.graph(graph):
            noise = [torch.rand(999, device="cuda", generator=each) for each in (None, generator)]
            return graph, wide @ wide.T, torch.cat(noise)

    def replays(graph, product, noise):
        product.zero_(), noise.zero_(), graph.replay()
        return holds(product, 1 << 16) and 0.4 < noise.mean() < 0.6

    with moorage.torch.tag("first"):
        first = capture()
    context.sleep("first")
    assert replays(*capture())
    context.wake()
    # As torch.compile does after each capture.
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    others = [take(16 * MIB, 7) for _ in range(8)]
    assert replays(*first) and all(holds(each, 7) for each in others)


@moorage_only
def test_what_exists_moves_under_a_tag():
    context = moorage.default_context()
    model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.BatchNorm1d(1024)).cuda()
    optimizer, batch = torch.optim.Adam(model.parameters()), torch.randn(8, 1024, device="cuda")
    model(batch).square().sum().backward()
    optimizer.step()
    view, loose = model[0].weight.detach()[5], take(MIB, 3)
    expected = model.eval()(batch).detach()
    for _ in range(2):
        moorage.torch.move_to_tag("trainer", model, optimizer, {"loose": [loose]})
        assert 17 * MIB < requested("trainer") < 18 * MIB
    context.sleep("trainer")
    with pytest.raises(moorage.InvalidError, match="asleep"):
        moorage.torch.move_to_tag("other", loose)
    context.wake()
    assert view.data_ptr() == model[0].weight[5].data_ptr() and holds(loose, 3)
    assert torch.equal(model(batch), expected)
    optimizer.step()

    borrowed = torch.from_dlpack(context.pool().alloc(MIB))
    with pytest.raises(moorage.InvalidError, match=r"list\.1 cannot move"):
        moorage.torch.move_to_tag("other", [loose, borrowed])
    with pytest.raises(moorage.InvalidError, match="no tensor on a GPU"):
        moorage.torch.move_to_tag("other", torch.nn.Linear(2, 2))
    with pytest.raises(TypeError, match="ndarray holds no tensors"):
        moorage.torch.move_to_tag("other", torch.ones(2).numpy())
    with pytest.raises(TypeError, match="a tag is a str"):
        moorage.torch.move_to_tag(model, "other")
    assert requested("other") == 0


def hold_until_told(pipe):
    weight = pipe.recv()
    pipe.send(weight.sum().item())
    pipe.recv()


@moorage_only
def test_a_shared_tensor_is_named_until_its_receiver_has_gone():
    context, spawn = moorage.default_context(), torch.multiprocessing.get_context("spawn")
    with moorage.torch.tag("weights"):
        model = torch.nn.Sequential(torch.nn.Linear(1024, 1024, device="cuda"))
    pipe, other_end = spawn.Pipe()
    child = spawn.Process(target=hold_until_told, args=(other_end,), daemon=True)
    child.start()
    pipe.send(model[0].weight.detach())
    total = pipe.recv()
    with pytest.raises(moorage.BusyError, match=r"^Sequential\.0\.weight cannot sleep"):
        context.sleep("weights")
    child.kill()
    child.join()
    context.sleep("weights")
    context.wake()
    assert model[0].weight.sum().item() == total


@moorage_only
def test_a_trainer_and_a_generator_take_turns():
    sys.path.append(str(Path(__file__).parents[4] / "examples"))
    import take_turns

    scores, losses, used = zip(*take_turns.train(50), strict=True)
    print(f"MiB in use: {[each >> 20 for each in used]}")
    # The generator sees each step's weights, so its score is the next step's loss.
    assert scores == pytest.approx(losses, rel=1e-4)
    assert losses[-1] < 0.99 * losses[0]
    assert max(used[2:]) <= used[1]
