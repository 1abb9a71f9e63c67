#!/usr/bin/env python3
"""Record functions of workloads.py under PyTorch's own allocator, each as NAME.csv.gz and, with
other input shapes, as NAME.b.csv.gz."""

import argparse
import datetime
import gzip
import random
from pathlib import Path

import serve
import torch
import workloads

ACTIONS = {"alloc": "allocate", "free_completed": "free"}


def record(name: str, path: Path, seed: str) -> None:
    serve.empty_caches()
    random.seed(seed)
    torch.manual_seed(0)
    torch.cuda.memory._record_memory_history(context=None, clear_history=True)
    getattr(workloads, name)()
    events = torch.cuda.memory._snapshot()["device_traces"][0]
    with gzip.open(path, "wt") as log:
        print("Thread,Time,Action,Pointer,Size,Stream", file=log)
        for event in (each for each in events if each["action"] in ACTIONS):
            since = datetime.timedelta(microseconds=event["time_us"] - events[0]["time_us"])
            clock = f"{datetime.datetime.min + since:%H:%M:%S.%f}"
            row = (1, clock, ACTIONS[event["action"]], hex(event["addr"]), event["size"])
            print(*row, hex(event["stream"]), sep=",", file=log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument("--shapes", default="", help="any word, which seeds other input shapes")
    arguments = parser.parse_args()
    for name in arguments.names:
        for stem in (name, f"{name}.b"):
            record(name, arguments.folder / f"{stem}.csv.gz", stem + arguments.shapes)


if __name__ == "__main__":
    main()
