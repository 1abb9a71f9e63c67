"""`moorage top` on this process, as a JSON parser, Prometheus and a terminal see it."""

import ctypes
import fcntl
import json
import os
import pty
import struct
import subprocess
import termios
import unittest
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

BUILD = Path(os.environ["BUILD_FOLDER"])
TOP = [str(BUILD / "moorage"), "top"]
ME = str(os.getpid())
os.environ["MOORAGE_BACKEND"] = "sim"
LIBRARY = ctypes.CDLL(str(BUILD / "libmoorage.so"))


class Top(unittest.TestCase):
    def call(self, name: str, *arguments: object) -> None:
        self.assertEqual(getattr(LIBRARY, name)(*arguments), 0, name)

    def setUp(self) -> None:
        self.context, self.pool = c_void_p(), c_void_p()
        self.call("moor_open", None, byref(self.context))
        self.addCleanup(self.call, "moor_close", self.context)
        self.call("moor_pool_default", self.context, 0, 0, byref(self.pool))
        # The last two cannot be told apart once they are safe to print.
        for tag in 'a"b\\c 权重'.encode(), b"\033[2J\n", b"\xff[2J\t":
            private = c_void_p()
            self.call("moor_private_pool_create", self.pool, byref(private))
            self.call("moor_pool_tag", private, tag)
            self.take(private, 100)

    def take(self, pool: c_void_p, size: int) -> None:
        self.call("moor_alloc", pool, c_size_t(size), None, byref(c_void_p()))

    def test_json_finds_the_process_and_keeps_names_as_text(self) -> None:
        processes = json.loads(subprocess.check_output([*TOP, "--json"]))["processes"]
        (mine,) = [process for process in processes if process["pid"] == os.getpid()]
        self.assertIn(Path(__file__).name, mine["command"])
        self.assertEqual([row["live_bytes"] for row in mine["memory"]], [300])
        tags = {row["name"]: row["live_bytes"] for row in mine["tags"]}
        self.assertEqual(tags, {'a"b\\c 权重': 100, "?[2J?": 200})

    def test_prometheus_has_each_series_once(self) -> None:
        text = subprocess.check_output([*TOP, "--prometheus", ME], encoding="utf-8")
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
        values = {(sample.name, sample.labels.get("tag")): sample.value for sample in samples}
        self.assertEqual(len(values), len(samples))
        self.assertEqual({sample.labels["pid"] for sample in samples}, {ME})
        self.assertEqual(values["moorage_process_up", None], 1)
        self.assertEqual(values["moorage_process_live_bytes", None], 300)
        self.assertEqual(values["moorage_tag_live_bytes", 'a"b\\c 权重'], 100)

    def test_a_terminal_gets_new_figures_cut_to_its_size(self) -> None:
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 5, 40, 0, 0))
        with subprocess.Popen([*TOP, ME], stdout=terminal) as top:
            os.close(terminal)
            shown = b""
            try:
                while b"shows the rest" not in shown:
                    shown += os.read(screen, 4096)
                self.take(self.pool, 50)
                while b"350 B" not in shown:
                    shown += os.read(screen, 4096)
            finally:
                top.terminate()
        self.assertIn(b"300 B", shown)
        self.assertNotIn(b"tag ", shown)
        self.assertNotIn(b"SPILLED", shown)

    def test_refusals(self) -> None:
        for arguments in ["--json", "--prometheus"], ["python"], ["0"], ["99999999999"]:
            done = subprocess.run([*TOP, *arguments], capture_output=True)
            self.assertEqual((done.returncode, done.stdout), (2, b""))


if __name__ == "__main__":
    unittest.main()
