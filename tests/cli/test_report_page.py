"""The pages of `moorage report`, used in a real browser that has no network."""

import base64
import json
import os
import pickle
import random
import shutil
import subprocess
import tempfile
import unittest
from collections import Counter
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright

MOORAGE = Path(os.environ["BUILD_FOLDER"]) / "moorage"
TRACES = Path(os.environ["SOURCE_FOLDER"]) / "traces"
SAMPLES = Path(__file__).parent / "samples"
MIB = 1 << 20
BASE = 0x7F0000000000
MARKUP = "</script><img src=x onerror=document.title='run'>"

Entry = dict[str, Any]
Row = tuple[str, int, int]

# The topmost row of pixels in which the timeline has the colour of live memory, as a share of the
# height from zero to the top of the scale.
HIGHEST_INK = """() => {
  const canvas = byId('timeline');
  const {data, width} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
  let i = 0;
  while (!(data[i + 3] > 40 && data[i + 2] - data[i] > 100 && data[i + 2] > data[i + 1])) i += 4;
  const floor = canvas.height - Timeline.BOTTOM;
  return (floor - Math.floor(i / 4 / width)) / (floor - Timeline.TOP);
}"""


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.{0 if unit == 'B' else 2}f} {unit}"
        size /= 1024
    raise ValueError(size)


def rmm_log(rows: list[Row]) -> bytes:
    lines = (f"1,00:00:00.000000,{action},{at:#x},{size},0x0\n" for action, at, size in rows)
    return ("Thread,Time,Action,Pointer,Size,Stream\n" + "".join(lines)).encode()


def churn(events: int, slots: int, largest: int) -> list[Row]:
    source = random.Random(events)
    sizes = [0] * slots
    rows = []
    for _ in range(events):
        slot = source.randrange(slots)
        fresh = 0 if sizes[slot] else source.randrange(1, largest)
        rows.append(("allocate" if fresh else "free", BASE + slot * largest, fresh or sizes[slot]))
        sizes[slot] = fresh
    return rows


def entry(action: str, at: int, size: int, function: str = "main") -> Entry:
    frames = [
        {"filename": "/env/site-packages/torch/nn/linear.py", "line": 125, "name": "forward"},
        {"filename": "train.py", "line": 7, "name": function},
    ]
    return {"action": action, "addr": BASE + at, "size": size, "stream": 0, "frames": frames}


def freed(at: int, size: int) -> list[Entry]:
    return [entry("free_requested", at, size), entry("free_completed", at, size)]


def out_of_memory(asked: int) -> list[Entry]:
    """Four segments of 256 MiB, each left with a block of 64 MiB, and then a failure."""
    entries = []
    for i in range(4):
        at = i * 256 * MIB
        entries += [
            entry("segment_alloc", at, 256 * MIB),
            entry("alloc", at, 256 * MIB, "batch"),
            *freed(at, 256 * MIB),
            entry("alloc", at, 64 * MIB, "cache" if i else MARKUP),
        ]
    failure = entry("oom", 0, asked, "logits")
    del failure["addr"]
    return [*entries, {**failure, "device_free": 0}]


def snapshot(*devices: list[Entry]) -> bytes:
    """The histories, with the segments and blocks that they leave."""
    segments = []
    for device, entries in enumerate(devices):
        live = {}
        for e in entries:
            if e["action"] == "alloc":
                live[e["addr"]] = e
            elif e["action"] == "free_completed":
                del live[e["addr"]]
        for s in (e for e in entries if e["action"] == "segment_alloc"):
            blocks = [
                {**b, "address": at, "requested_size": b["size"], "state": "active_allocated"}
                for at, b in sorted(live.items())
                if 0 <= at - s["addr"] < s["size"]
            ]
            info = {"device": device, "address": s["addr"], "total_size": s["size"], "stream": 0}
            segments.append({**info, "blocks": blocks})
    return pickle.dumps({"segments": segments, "device_traces": list(devices)})


class Text(unittest.TestCase):
    def lines(self, trace: bytes) -> list[str]:
        done = subprocess.run(
            [MOORAGE, "report", "-", "--text"], input=trace, capture_output=True, check=True
        )
        return [" ".join(line.split()) for line in done.stdout.decode().splitlines()]

    def test_a_failure_has_the_request_the_holders_and_what_was_lacking(self) -> None:
        lines = self.lines(snapshot(out_of_memory(800 * MIB)))
        expected = [
            "Out of memory on device 0: a request for 800.00 MiB failed with 256.00 MiB live.",
            "The request came from logits (train.py:7).",
            "The largest holders:",
            "192.00 MiB 75.0% 3 blocks cache (train.py:7)",
            f"64.00 MiB 25.0% 1 block {MARKUP} (train.py:7)",
            "PyTorch held 1.00 GiB, of which 768.00 MiB was unused.",
            "To fit, it needed at least 32.00 MiB more, or that much less live.",
        ]
        self.assertEqual(lines[:-1], expected)
        self.assertRegex(lines[-1], r"fits on a card that has 1\d\d\d MiB free\.$")

    def test_fragmentation_and_a_limit_are_told_from_a_full_device(self) -> None:
        lines = self.lines(snapshot(out_of_memory(300 * MIB)))
        self.assertIn("enough in all, but in pieces", lines[-3])
        self.assertIn("Moorage would have had room", lines[-2])
        entries = out_of_memory(800 * MIB)
        entries[-1]["device_free"] = 9000 * MIB
        self.assertIn("look for a limit", self.lines(snapshot(entries))[-3])

    def test_a_peak_adds_up_whatever_is_not_listed(self) -> None:
        rows = [("allocate", BASE + i * 64 * MIB, (i // 2 + 1) * MIB) for i in range(24)]
        lines = self.lines(rmm_log([*rows, ("free", BASE, MIB)]))
        self.assertEqual(lines[0], "Live memory on device 0 peaks at 156.00 MiB.")
        self.assertEqual(lines[2], "24.00 MiB 15.4% 2 blocks of 12.00 MiB")
        self.assertEqual(lines[10], "20.00 MiB 12.8% 8 blocks (4 smaller holders)")

    def test_every_format_has_it(self) -> None:
        for sample in SAMPLES.glob("[!.]*"):
            self.assertRegex(self.lines(sample.read_bytes())[0], "^(Out of|Live) memory on ")


class Report(unittest.TestCase):
    page: Page
    complaints: list[str]
    requests: list[str]

    @classmethod
    def setUpClass(cls) -> None:
        driver = sync_playwright().start()
        cls.addClassCleanup(driver.stop)
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        cls.addClassCleanup(browser.close)
        cls.complaints, cls.requests = [], []
        cls.page = browser.new_page(offline=True, viewport={"width": 1280, "height": 1600})
        cls.page.on("pageerror", lambda error: cls.complaints.append(str(error)))
        cls.page.on("console", lambda message: cls.complaints.append(message.text))
        cls.page.on("request", lambda request: cls.requests.append(request.url))

    def setUp(self) -> None:
        self.opened: list[str] = []
        self.complaints.clear()
        self.requests.clear()

    def tearDown(self) -> None:
        self.assertEqual(self.complaints, [])
        self.assertEqual(self.requests, self.opened)

    def open(self, trace: bytes, *options: str) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        path = Path(folder.name) / "report.html"
        subprocess.run([MOORAGE, "report", "-", "-o", path, *options], input=trace, check=True)
        self.show(path)

    def show(self, path: Path) -> None:
        self.assertLess(path.stat().st_size, 10_000_000)
        self.opened.append(path.as_uri())
        self.page.goto(path.as_uri())
        self.page.wait_for_selector("#status", state="hidden")
        self.assertNotRegex(self.text("main"), r"NaN|undefined|Infinity")

    def text(self, selector: str) -> str:
        return " ".join(self.page.inner_text(selector).split())

    def choose(self, event: int) -> None:
        self.page.fill("#event", str(event))
        self.page.press("#event", "Enter")

    def point(self, selector: str, x: float, y: float) -> None:
        box = self.page.locator(selector).bounding_box()
        assert box is not None
        self.page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])

    def test_fragmentation_is_named_as_the_cause(self) -> None:
        self.open(snapshot(out_of_memory(200 * MIB)))
        self.assertIn("request for 200.00 MiB failed with 256.00 MiB live", self.text("h1"))
        findings = self.text("#findings")
        self.assertRegex(findings, r"^Fragmentation\. 768\.00 MiB of .* widest gap was 192\.00 MiB")
        self.assertIn("Moorage would have had room", findings)
        self.assertRegex(findings, r"75% of what was live, 192\.00 MiB in 3 blocks, [^%]*cache")
        self.assertRegex(findings, "The request came from .*logits")
        self.point("#space", 0.5, 0.02)
        self.assertIn(f"64.00 MiB at {BASE:#x}", self.text("#tip"))
        self.point("#space", 0.5, 0.17)
        self.assertEqual(self.text("#tip"), f"A gap of 192.00 MiB at {BASE + 64 * MIB:#x}")

    def test_other_causes_are_not_blamed_on_fragmentation(self) -> None:
        self.open(snapshot(out_of_memory(800 * MIB)))
        self.assertRegex(self.text("#findings"), "^Too little was left")
        self.assertNotIn("would have had room", self.text("#findings"))
        self.open(snapshot(out_of_memory(100 * MIB)))
        self.assertRegex(self.text("#findings"), "^There was room")

    def test_pages_of_an_expandable_segment_are_one_range(self) -> None:
        entries = [entry("segment_map", i * 20 * MIB, 20 * MIB) for i in range(4)]
        entries.append(entry("alloc", 0, 30 * MIB))
        entries[-1]["frames"] = [
            {"filename": "??", "line": 0, "name": f"torch::autograd::{name}()"}
            for name in ("generated::MmBackward0::apply", "Engine::thread_main")
        ]
        state = pickle.loads(snapshot([entry("segment_alloc", 0, 80 * MIB), entries[-1]]))
        self.open(pickle.dumps({**state, "device_traces": [entries]}))
        self.assertIn("the widest gap is 50.00 MiB", self.text("#space-caption"))
        self.assertIn("is from backward pass: MmBackward0", self.text("#findings"))

    def test_markup_in_a_trace_stays_text(self) -> None:
        self.open(snapshot(out_of_memory(MIB)))
        self.page.select_option("#grouping", "by whole stack")
        self.page.click("#holders details:nth-child(2) summary")
        self.assertIn(MARKUP, self.text("#holders pre"))
        self.point("#space", 0.5, 0.02)
        self.assertIn("<img", self.text("#tip"))
        self.assertEqual(self.page.locator("img").count(), 0)
        self.assertNotEqual(self.page.title(), "run")

    def test_the_device_that_failed_comes_first(self) -> None:
        large = [entry("segment_alloc", 1 << 40, 900 * MIB), entry("alloc", 1 << 40, 900 * MIB)]
        trace = snapshot(large, out_of_memory(MIB))
        self.open(trace)
        self.assertIn("device 1", self.text("#source"))
        self.assertIn("device 0 (peak 900.00 MiB)", self.text("#notes"))
        self.assertIn("Live 256.00 MiB Reserved by PyTorch 1.00 GiB", self.text("#bars"))
        self.open(trace, "--device", "0")
        self.assertEqual(self.text("h1"), "Live memory peaks at 900.00 MiB")
        self.assertIn("Reserved by PyTorch 900.00 MiB", self.text("#bars"))

    def test_a_snapshot_without_a_history(self) -> None:
        state = pickle.loads(snapshot(out_of_memory(MIB)))
        self.open(pickle.dumps({**state, "device_traces": [[]]}))
        self.assertIn("256.00 MiB is live", self.text("h1"))
        self.assertIn("the widest gap is 192.00 MiB", self.text("#space-caption"))
        self.assertFalse(self.page.is_visible("#timeline"))

    def test_part_of_a_run_does_not_pass_for_the_whole(self) -> None:
        late = rmm_log([("free", BASE, MIB), ("allocate", BASE, MIB)])
        for trace in (late, (SAMPLES / "one_entry_history.pickle").read_bytes()):
            self.open(trace)
            self.assertRegex(self.text("h1"), "^The run's peak is unknown: at least 1.00 [MG]iB$")
            self.assertIn("For this part alone, Moorage would reserve", self.text("#findings"))
            self.assertIn("smallest card for this part of the run", self.text("#findings"))

    def test_the_users_line_is_found_on_any_system(self) -> None:
        for torch, standard, own, shown in (
            (
                r"C:\demo\.venv\Lib\site-packages\torch\nn\linear.py",
                r"C:\Python312\Lib\copy.py",
                r"C:\Users\me\demo\lib\train.py",
                "\u2026\\lib\\train.py:12",
            ),
            (
                "/env/lib64/python3.12/site-packages/torch/nn/linear.py",
                "/usr/lib64/python3.12/copy.py",
                "/home/me/torch/train.py",
                "\u2026/torch/train.py:12",
            ),
        ):
            block = entry("alloc", 0, MIB)
            block["frames"] = [
                {"filename": file, "line": 12, "name": "step"} for file in (torch, standard, own)
            ]
            self.open(snapshot([entry("segment_alloc", 0, 2 * MIB), block]))
            self.assertIn(f"is from step ({shown})", self.text("#findings"))

    def test_free_memory_on_the_device_counts_towards_the_cause(self) -> None:
        entries = out_of_memory(800 * MIB)
        entries[-1]["device_free"] = 600 * MIB
        self.open(snapshot(entries))
        self.assertRegex(self.text("#findings"), r"^Fragmentation\. .* 600\.00 MiB free")
        self.assertIn("Moorage would have had room", self.text("#findings"))
        entries[-1]["device_free"] = 9000 * MIB
        self.open(snapshot(entries))
        self.assertRegex(self.text("#findings"), r"^Too little was left.* look for a limit\.")

    def test_any_moment_has_the_blocks_that_were_live(self) -> None:
        rows = churn(3000, 60, 8 * MIB)
        self.open(rmm_log(rows))
        live: Counter[int] = Counter()
        for event, (action, _, size) in enumerate(rows, 1):
            live[size] += 1 if action == "allocate" else -1
            if event % 500 == 0:
                self.choose(event)
                self.assertIn(f": {size_text(sum(live.elements()))} live", self.text("#moment"))
                self.assertRegex(self.text("#holders"), f"^{size_text(max(live.elements()))} ")
        left = f"{size_text(sum(live.elements()))} in {live.total()} blocks"
        self.assertEqual(self.text("#leftover-title"), f"Never freed: {left}")
        self.assertRegex(self.text("#histogram tr:nth-last-child(2)"), f"^never.* {live.total()}$")
        allocations = sum(action == "allocate" for action, _, _ in rows)
        self.assertRegex(self.text("#histogram tr:last-child"), f" {allocations:,}$")
        self.assertNotIn("keeps growing", self.text("#findings"))
        self.assertNotIn("this page", self.text("main"))

    def test_a_leak_is_pointed_out(self) -> None:
        rows = []
        for step in range(100):
            kept = ("allocate", BASE + (8 + step) * MIB, MIB)
            rows += [("allocate", BASE, 8 * MIB), kept, ("free", BASE, 8 * MIB)]
        # As when the program ends.
        rows += [("free", address, size) for _, address, size in rows[1::3]]
        self.open(rmm_log(rows))
        self.assertIn("25.00 MiB stays", self.text("#findings"))
        self.assertRegex(self.text("#findings"), "keeps growing.* most: blocks of 1.00 MiB")

    def test_zooming_and_choosing_in_a_real_trace(self) -> None:
        path = TRACES / "bert_two_streams.csv.gz"
        command = [str(MOORAGE), "replay", str(path), "--backend", "sim", "--json"]
        replay = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        self.open(path.read_bytes())
        self.assertIn(f"Live {size_text(replay['peak_live_bytes'])}", self.text("#bars"))
        self.assertIn(f"reserve {size_text(replay['peak_reserved_bytes'])}", self.text("#bars"))
        card = f"smallest card for this trace has {replay['smallest_card_bytes'] // MIB:,} MiB free"
        self.assertIn(card, self.text("#findings"))

        self.point("#timeline", 0.3, 0.5)
        self.page.mouse.down()
        self.point("#timeline", 0.4, 0.5)
        self.page.mouse.up()
        self.assertRegex(self.text("#view"), r"^Events 7,\d+ to 1[01],\d+")
        self.page.click("#timeline")
        chosen = int(self.page.input_value("#event"))
        self.assertTrue(9000 < chosen < 9600, chosen)
        self.page.keyboard.press("ArrowRight")
        self.assertIn(f"At event {chosen + 1:,}", self.text("#moment"))
        self.page.click("#zoom-all")
        self.assertEqual(self.text("#view"), "Events 0 to 30,154.")
        self.point("#timeline", 0.5, 0.5)
        by_event = self.text("#tip")
        self.page.select_option("#axis", "time")
        self.point("#timeline", 0.5, 0.6)
        self.assertRegex(self.text("#tip"), r"^Event [\d,]+, at [\d.]+ s Live: ")
        self.assertNotEqual(self.text("#tip"), by_event)

    def test_text_that_does_not_fit_goes_from_the_smallest_holders(self) -> None:
        source = random.Random(1)
        entries = [entry("segment_alloc", 0, 200 * MIB), entry("alloc", 0, 100 * MIB, "weights")]
        for i in range(60_000):
            noise = base64.b85encode(source.randbytes(140)).decode().replace("N", "n")
            entries.append(entry("alloc", 100 * MIB + i * 512, 512, noise))
        self.open(snapshot(entries))
        self.assertIn("names and stacks of the smallest holders are left out", self.text("#notes"))
        self.assertRegex(self.text("#holders"), r"^100\.00 MiB 77% weights .* left out of this")

    def test_a_profiler_trace(self) -> None:
        self.open((SAMPLES / "profile.json").read_bytes())
        self.assertIn("request for 64.00 MiB failed with 24.00 MiB live", self.text("h1"))
        self.assertRegex(self.text("#findings"), r"38.00 MiB that PyTorch held.* step \(train.py:7")

    def test_a_recording_of_a_failure(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "recording"
            hungry = MOORAGE.parent / "tests/cli/hungry"
            subprocess.check_call([MOORAGE, "run", "--no-preload", "--trace", path, "--", hungry])
            self.open(path.read_bytes())
        self.assertIn("request for 100.00 MiB failed with 200.00 MiB live", self.text("h1"))
        self.assertRegex(self.text("#findings"), "needed 300.00 MiB.* from <b>cache</b>")

    def test_a_holder_tells_how_much_of_it_spilled(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "recording"
            hungry = MOORAGE.parent / "tests/cli/hungry"
            subprocess.run([MOORAGE, "run", "--spill=256MiB", "--trace", path, hungry], check=True)
            self.open(path.read_bytes())
        self.assertRegex(
            self.text("#holders"),
            r"^500\.00 MiB 100% <b>cache</b>, of which 244\.00 MiB spilled to RAM",
        )

    def test_the_page_of_a_process_that_died_says_so(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "report.html"
            hungry = MOORAGE.parent / "tests/cli/hungry"
            command = [MOORAGE, "run", "--no-preload", "--report", path, hungry, "kill"]
            subprocess.run(command, capture_output=True)
            self.show(path)
        self.assertEqual(self.text("h1"), "The run's peak is unknown: at least 100.00 MiB")
        self.assertRegex(self.text("#findings"), r"^The process died of signal 9 \(Killed\)")

    def test_the_smallest_card_has_room_for_the_request_that_was_fatal(self) -> None:
        self.open((SAMPLES / "died_of_oom.pickle").read_bytes())
        self.assertRegex(self.text("#findings"), r"card for this part of the run has 9,2\d\d MiB")

    def test_a_trace_that_the_model_cannot_hold_is_still_shown(self) -> None:
        self.open(rmm_log([("allocate", BASE, 1 << 60)]))
        self.assertEqual(self.text("h1"), "Live memory peaks at 1.00 EiB")
        self.assertIn("The replay on Moorage stopped", self.text("#notes"))
        self.assertNotIn("Moorage", self.text("#bars"))
        self.assertNotIn("smallest card", self.text("#findings"))

    def test_a_long_trace_keeps_its_peak_and_says_what_it_lacks(self) -> None:
        # More small blocks stay than a page holds. Two spikes each last for one event.
        rows = churn(100_000, 500, MIB)
        rows += [("allocate", 2 * BASE + i * 512, 200 + i % 101) for i in range(520_000)]
        left = sum(size if action == "allocate" else -size for action, _, size in rows)
        for at, size in ((len(rows), 9000 * MIB), (50_000, 8000 * MIB)):
            rows[at:at] = [("allocate", BASE // 2, size), ("free", BASE // 2, size)]
        self.open(rmm_log(rows))
        self.assertEqual(self.text("h1"), f"Live memory peaks at {size_text(left + 9000 * MIB)}")
        self.assertRegex(self.text("#notes"), r"stands for 3 events.* has 500,000 of the 570,")
        self.assertIn("left out of this page", self.text("#coverage"))
        blocks = sum(1 if action == "allocate" else -1 for action, _, _ in rows)
        self.assertIn(f"{size_text(left)} in {blocks:,} blocks", self.text("#leftover-title"))

        self.choose(50_002)
        self.assertRegex(self.text("#moment"), r"At event 50,001: 7\.9\d GiB live")
        self.page.click("#zoom-in")
        self.choose(1000)
        self.assertGreater(self.page.evaluate(HIGHEST_INK), 0.93)


if __name__ == "__main__":
    unittest.main()
