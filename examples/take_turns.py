"""A trainer and a generator on one card, as in reinforcement learning.

The two processes share the weights, which stay on the card. Each has a captured graph, and sleeps
while the other works. The card's memory in use is printed for the first round and the last.

    python take_turns.py [ROUNDS]
"""

import sys
from multiprocessing.connection import Connection
from typing import Any

import moorage.torch
import torch

WIDTH = 2048
BATCH = 4096
CACHE_BYTES = 1 << 30


def build(device: str) -> Any:
    layers = [torch.nn.Linear(WIDTH, WIDTH, device=device) for _ in range(4)]
    return torch.nn.Sequential(*layers)


def capture(step: Any) -> Any:
    """A graph of `step`, and what that returns. cuBLAS and the optimizer set up in the warm-up."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    with torch.cuda.graph(graph, stream=side):
        result = step()
    return graph, result


def generate(trainer: Connection) -> None:
    context, model = moorage.default_context(), build("meta")
    model.load_state_dict(trainer.recv(), assign=True)
    with moorage.torch.tag("cache"):
        cache = torch.empty(CACHE_BYTES // 4, device="cuda")
    with moorage.torch.tag("generator"), torch.no_grad():
        prompts = torch.ones(BATCH, WIDTH, device="cuda")
        answers = cache[: BATCH * WIDTH].view(BATCH, WIDTH)
        graph, score = capture(lambda: answers.copy_(model(prompts)).square().mean())
    while True:
        graph.replay()
        found = score.item()
        context.sleep("cache", drop=True)
        context.sleep("generator")
        trainer.send(found)
        if not trainer.recv():
            return
        context.wake()


def train(rounds: int) -> list[tuple[float, float, int]]:
    """For each round: the generator's score, the trainer's loss, and the card's bytes in use."""
    context, model = moorage.default_context(), build("cuda")
    spawn = torch.multiprocessing.get_context("spawn")
    generator, other_end = spawn.Pipe()
    child = spawn.Process(target=generate, args=(other_end,), daemon=True)
    child.start()
    other_end.close()

    def step() -> Any:
        optimizer.zero_grad()
        loss = model(prompts).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    # The gradients, the optimizer's state and the graph's memory all sleep with the tag.
    with moorage.torch.tag("trainer"):
        prompts = torch.ones(BATCH, WIDTH, device="cuda")
        optimizer = torch.optim.Adam(model.parameters(), 1e-6, capturable=True)
        graph, loss = capture(step)
    context.sleep("trainer")
    generator.send(model.state_dict())

    history = []
    for left in reversed(range(rounds)):
        score = generator.recv()
        context.wake("trainer")
        graph.replay()
        found = loss.item()
        free, total = torch.cuda.mem_get_info()
        history.append((score, found, total - free))
        context.sleep("trainer")
        generator.send(left != 0)
    child.join()
    context.wake("trainer", release=True)
    return history


if __name__ == "__main__":
    moorage.torch.install()
    first, *_, last = train(max(2, int(sys.argv[1])) if sys.argv[1:] else 50)
    for name, (score, loss, used) in ("first", first), ("last", last):
        print(f"{name} round: score {score:.6f}, loss {loss:.6f}, {used >> 20} MiB in use")
