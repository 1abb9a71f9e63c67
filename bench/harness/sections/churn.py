"""Random frees and allocations on one thread and on eight."""

from harness.allocators import MOORAGE, MOORAGE_TORCH, PEERS
from harness.bench import Bench
from harness.figures import median, most, show, spread

THREADS = (1, 8)


def run(bench: Bench) -> None:
    names = list(bench.workers.names)
    rates: dict[int, dict[str, list[float]]] = {threads: {} for threads in THREADS}
    for repeat in range(bench.repeats):
        for threads in THREADS:
            for name, answer in bench.workers.ask_each("churn", threads, turn=repeat).items():
                rates[threads].setdefault(name, []).append(answer["pairs_per_second"])
    bench.results.samples["churn"] = rates

    def rate(threads: int, name: str) -> float:
        return median(rates[threads].get(name, []))

    def cell(threads: int, name: str) -> str:
        varies = spread(rates[threads].get(name, []))
        return f"{show(rate(threads, name) / 1e6, '.2f')} ({show(varies, '.0%')})"

    bench.results.table(
        f"Churn: million pairs a second in all (median of {bench.repeats}; range over median)",
        ["threads", *names],
        [[str(threads), *(cell(threads, name) for name in names)] for threads in THREADS],
    )
    bench.results.at_least(
        "churn: times the best peer, one thread",
        6,
        rate(1, MOORAGE) / most(rate(1, peer) for peer in PEERS if peer in rates[1]),
        [peer for peer in PEERS if peer not in rates[1]],
    )
    bench.results.at_least("churn: eight threads over one", 5, rate(8, MOORAGE) / rate(1, MOORAGE))
    gain = rate(8, MOORAGE_TORCH) / rate(1, MOORAGE_TORCH)
    bench.results.at_least("churn: eight threads over one, PyTorch adapter", 4, gain)
