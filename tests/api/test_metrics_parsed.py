"""moor_metrics as Python's JSON parser and Prometheus's own client read it."""

import ctypes
import json
import os
import re
import unittest
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

LIBRARY = ctypes.CDLL(str(Path(os.environ["BUILD_FOLDER"]) / "libmoorage.so"))
JSON, PROMETHEUS = 0, 1
DEVICE, HOST = 0, 2


def stats_fields() -> dict[str, str]:
    """The C type of each figure in moor_stats, in order."""
    header = (Path(os.environ["SOURCE_FOLDER"]) / "include/moorage/moorage.h").read_text()
    body = header.split("typedef struct moor_stats {")[1].split("}")[0]
    return {name: kind for kind, name in re.findall(r"^ +(\w+) (\w+);", body, re.MULTILINE)[1:]}


class Metrics(unittest.TestCase):
    def call(self, name: str, *arguments: object) -> None:
        self.assertEqual(getattr(LIBRARY, name)(*arguments), 0, name)

    def setUp(self) -> None:
        os.environ["MOORAGE_BACKEND"] = "sim"
        self.context = c_void_p()
        self.call("moor_open", None, byref(self.context))
        self.addCleanup(self.call, "moor_close", self.context)

    def text(self, form: int) -> str:
        length = c_size_t()
        self.call("moor_metrics", self.context, form, None, c_size_t(0), byref(length))
        text = ctypes.create_string_buffer(length.value + 1)
        self.call("moor_metrics", self.context, form, text, c_size_t(len(text)), byref(length))
        return text.value.decode("ascii")

    def use(self, pool: c_void_p, scale: int) -> list[int]:
        """Gives most figures a value of their own, and returns moor_stats."""
        block = c_void_p()
        self.call("moor_pool_set_limit", pool, c_size_t(1 << 30))
        for size in (1000, 3000, 5_000_001):
            self.call("moor_alloc", pool, c_size_t(size * scale), None, byref(block))
        self.call("moor_free", self.context, block, None)
        self.assertNotEqual(LIBRARY.moor_alloc(pool, c_size_t(2 << 30), None, byref(block)), 0)
        stats = (ctypes.c_uint64 * (1 + len(stats_fields())))()
        stats[0] = ctypes.sizeof(stats)
        self.call("moor_pool_stats", pool, stats)
        return list(stats)[1:]

    def make_pools(self) -> dict[tuple[str, str, int], list[int]]:
        first, second, own = c_void_p(), c_void_p(), c_void_p()
        self.call("moor_pool_default", self.context, DEVICE, 1, byref(first))
        self.call("moor_pool_default", self.context, HOST, -1, byref(second))
        self.call("moor_pool_create", self.context, None, byref(own))
        return {
            ("default", "device", 1): self.use(first, 1),
            ("default", "host", -1): self.use(second, 2),
            (f"{own.value:#x}", "device", 0): self.use(own, 3),
        }

    def test_a_context_without_pools(self) -> None:
        self.assertEqual(json.loads(self.text(JSON))["pools"], [])
        families = text_string_to_metric_families(self.text(PROMETHEUS))
        (info,) = [sample for family in families for sample in family.samples]
        self.assertEqual((info.name, info.labels["backend"]), ("moorage_info", "sim"))

    def test_json_has_every_field_of_every_pool(self) -> None:
        expected = self.make_pools()
        pools = json.loads(self.text(JSON))["pools"]
        found = {(p.pop("pool"), p.pop("kind"), p.pop("device")): list(p.values()) for p in pools}
        self.assertEqual(list(found.items()), list(expected.items()))
        self.assertEqual([key.removesuffix("_bytes") for key in pools[0]], list(stats_fields()))

    def test_prometheus_has_every_field_of_every_pool(self) -> None:
        expected = self.make_pools()
        families = list(text_string_to_metric_families(self.text(PROMETHEUS)))[1:]
        for i, (family, (field, kind)) in enumerate(
            zip(families, stats_fields().items(), strict=True)
        ):
            counter = kind == "uint64_t"
            suffix = "_total" if counter else "" if field == "blocks" else "_bytes"
            self.assertEqual(family.type, "counter" if counter else "gauge")
            self.assertIn(f"\nmoorage_pool_{field}{suffix}{{", self.text(PROMETHEUS))
            found = {
                (s.labels["pool"], s.labels["kind"], int(s.labels["device"])): s.value
                for s in family.samples
            }
            self.assertEqual(found, {pool: stats[i] for pool, stats in expected.items()})


if __name__ == "__main__":
    unittest.main()
