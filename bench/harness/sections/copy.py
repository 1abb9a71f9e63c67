"""Batches of scattered blocks, alone and beside matrix products, and pageable copies."""

from harness.bench import Bench
from harness.figures import KIB, MIB, MISSING, least, median, show
from harness.process import Answer, answers_of

WAYS = {
    "moorage": "moorage",
    "batch": "cudaMemcpyBatchAsync",
    "short_batches": "the same, 128 a call",
    "each": "one call each",
}


def run(bench: Bench) -> None:
    answers = answers_of([bench.programs.path("bench_copy"), 2 * bench.repeats - 1])
    bench.results.samples["copy"] = answers

    def of(kind: str) -> list[Answer]:
        return [answer for answer in answers if answer["kind"] == kind]

    _against_peers(bench, of("peers"))
    _against_link(bench, of("link"), of("separate"))
    _few(bench, of("few"))
    _pageable(bench, of("pageable"), of("link"))

    if "bench_copy_beside" in bench.programs.failures:
        bench.results.skip("batches beside matrix products", "it did not build; it needs cuBLAS")
    else:
        _beside(bench, answers_of([bench.programs.path("bench_copy_beside"), bench.repeats]))


def _direction(answer: Answer) -> str:
    return "to the device" if answer["to_device"] else "to the host"


def _seconds(answer: Answer, way: str) -> float:
    return median(answer["seconds"].get(way, []))


def _rate(answer: Answer, way: str) -> str:
    return show(answer["bytes"] / _seconds(answer, way) / 1e9, ".1f")


def _lead(answer: Answer, peer: str) -> float:
    """Moorage's rate over the peer's, as the median over rounds."""
    seconds = answer["seconds"]
    if peer not in seconds:
        return MISSING
    return median(a / b for a, b in zip(seconds[peer], seconds["moorage"], strict=True))


def _blocks(answer: Answer) -> str:
    return f"{answer['block'] // KIB} KiB {_direction(answer)}"


def _against_peers(bench: Bench, answers: list[Answer]) -> None:
    bench.results.table(
        f"Scattered blocks, {answers[0]['bytes'] // MIB} MiB a batch: GB/s from call to completion",
        ["", *WAYS.values()],
        [[_blocks(answer), *(_rate(answer, way) for way in WAYS)] for answer in answers],
    )
    bench.results.at_least(
        "copy: rate over that of the driver's best way, worst size and direction",
        1,
        least(_lead(answer, way) for answer in answers for way in WAYS if way != "moorage"),
    )


def _against_link(bench: Bench, answers: list[Answer], separate: list[Answer]) -> None:
    bench.results.table(
        "The same against one large pinned copy: GB/s",
        ["", "moorage", "one large copy", "share", "if each host block is an allocation"],
        [
            [
                _blocks(answer),
                _rate(answer, "moorage"),
                _rate(answer, "large"),
                show(_lead(answer, "large"), ".0%"),
                show(_lead(allocated, "large"), ".0%"),
            ]
            for answer, allocated in zip(answers, separate, strict=True)
        ],
    )
    share = {each["block"]: _lead(each, "large") for each in answers if each["to_device"]}
    name = "copy: share of one large copy's rate to the device"
    bench.results.at_least(f"{name}, 4 KiB blocks", 0.85, share.pop(4 * KIB))
    bench.results.at_least(f"{name}, worst of 16 to 256 KiB", 0.9, least(share.values()))


def _few(bench: Bench, answers: list[Answer]) -> None:
    bench.results.table(
        f"Short batches of {answers[0]['block'] // KIB} KiB blocks: us from call to completion",
        ["", *WAYS.values()],
        [
            [
                f"{answer['count']} {_direction(answer)}",
                *(show(_seconds(answer, way) * 1e6, ".1f") for way in WAYS),
            ]
            for answer in answers
        ],
    )


def _pageable(bench: Bench, answers: list[Answer], pinned: list[Answer]) -> None:
    bench.results.table(
        "Pageable memory: GB/s",
        ["", "moorage", "cudaMemcpy", "times faster"],
        [
            [
                f"{answer['bytes'] // MIB} MiB {_direction(answer)}",
                _rate(answer, "moorage"),
                _rate(answer, "memcpy"),
                show(_lead(answer, "memcpy"), ".1f"),
            ]
            for answer in answers
        ],
    )
    largest = max((each for each in answers if each["to_device"]), key=lambda each: each["bytes"])
    bench.results.at_least(
        "copy: large copy from pageable memory, times cudaMemcpy's rate",
        3,
        _lead(largest, "memcpy"),
    )
    link = median(each["bytes"] / _seconds(each, "large") for each in pinned)
    for answer in answers:
        name = f"copy: {answer['bytes'] // MIB} MiB of pageable memory {_direction(answer)}"
        if answer["bytes"] == 4 * MIB:
            bench.results.at_least(f"{name}, times cudaMemcpy's rate", 2.5, _lead(answer, "memcpy"))
        elif answer["bytes"] == 32 * MIB:
            rate = answer["bytes"] / _seconds(answer, "moorage")
            bench.results.at_least(f"{name}, share of the link", 0.8, rate / link)


def _beside(bench: Bench, answers: list[Answer]) -> None:
    bench.results.samples["copy beside products"] = answers

    def row(setting: str) -> list[str]:
        runs = [answer for answer in answers if answer["setting"] == setting]
        return [
            setting,
            show(median(each["beside"] / each["alone"] - 1 for each in runs), "+.1%"),
            show(median(each["rate"] for each in runs) / 1e9, ".1f"),
        ]

    alone = median(answer["alone"] for answer in answers)
    bench.results.table(
        f"32 KiB blocks to the device beside bfloat16 products of side 8192 ({alone * 1e3:.2f} ms)",
        ["", "a product's time", "GB/s copied"],
        [row(setting) for setting in dict.fromkeys(answer["setting"] for answer in answers)],
    )
    rate = median(each["rate"] for each in answers if each["setting"] == "default")
    bench.results.at_least("copy: GB/s of a default batch beside products", 40, rate / 1e9)
