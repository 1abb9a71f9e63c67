"""A training loop on Moorage that answers requests in JSON, under a card of any size.

load NAME     make that model, llama or gpt2, and train it for two steps
card BYTES    bound the device's memory; 0 for no bound
steps SHARE COUNT [wait]
              train on that share of the full batch, and time each step on the device; the host
              waits for each only if told to
digest SHARE  one such step with deterministic kernels, for a digest of its tensors
save_on_cpu   time a full step under PyTorch's hooks of that name
ram BYTES     make so many pages in RAM, for later steps to find
rest          give back all that is cached
"""

import contextlib
import itertools
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any

import bits
import moorage.torch
import torch
import transformers as hf
from serve import empty_caches, timed

Answer = Mapping[str, object]


class Training:
    def load(self, name: str) -> Answer:
        self.model: Any = None
        self.optimizer: Any = None
        self.card("0")
        self.rest()
        torch.manual_seed(0)
        with torch.device("cuda"):
            if name == "llama":
                made: Any = hf.LlamaForCausalLM(hf.LlamaConfig(num_hidden_layers=8))
            else:
                made = hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=1024, n_layer=24, n_head=16))
            self.model = made.bfloat16()
            self.ids = torch.randint(32000, (8, 2048) if name == "llama" else (16, 1024))
        # The same work as at any rate, and the weights stay the same in all processes.
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.0, fused=True)
        self.steps("0.125", "2")
        return self.rest()

    def step(self, share: float, forward: Callable[[], Any] = contextlib.nullcontext) -> None:
        ids = self.ids[: round(share * len(self.ids))]
        with forward():
            loss = self.model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def card(self, size: str) -> Answer:
        share = int(size) / torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(min(share, 1.0) or 1.0)
        return {}

    def steps(self, share: str, count: str, wait: str = "") -> Answer:
        pool = moorage.default_context().pool()
        torch.cuda.reset_peak_memory_stats()
        before = pool.stats()
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(1 + int(count))]
        torch.cuda.synchronize()
        marks[0].record()
        for mark in marks[1:]:
            self.step(float(share))
            mark.record()
            if wait or mark is marks[-1]:
                mark.synchronize()
        seconds = [start.elapsed_time(end) / 1e3 for start, end in itertools.pairwise(marks)]
        after = pool.stats()
        return {
            "seconds": seconds,
            "peak": torch.cuda.max_memory_allocated(),
            "ram": after.spilled,
            "pages_moved": after.pages_moved - before.pages_moved,
            "host_waits": after.host_waits - before.host_waits,
        }

    def digest(self, share: str) -> Answer:
        bits.use_deterministic_kernels()
        torch.manual_seed(1)
        with bits.watched() as sums:
            self.step(float(share))
        torch.use_deterministic_algorithms(False)
        torch.backends.cuda.enable_cudnn_sdp(True)
        return {"digest": bits.digest(sums)}

    def save_on_cpu(self) -> Answer:
        def step() -> None:
            self.step(1, lambda: torch.autograd.graph.save_on_cpu(pin_memory=True))

        step()
        return {"seconds": [timed(step)]}

    def ram(self, size: str) -> Answer:
        pool = moorage.default_context().pool()
        stats = pool.stats()
        pool.alloc(stats.limit - stats.rounded + int(size)).close()
        return {}

    def rest(self) -> Answer:
        empty_caches()
        return {}


def main() -> None:
    # Libraries print too.
    answers, sys.stdout = sys.stdout, sys.stderr
    moorage.torch.install()
    training = Training()
    print(json.dumps({"version": f"PyTorch {torch.__version__}"}), file=answers, flush=True)
    for line in sys.stdin:
        request, *arguments = line.split()
        print(json.dumps(getattr(training, request)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
