"""Statistics as text. The formats themselves are tested from C."""

import json

import moorage
import pytest


def test_json_has_the_figures_of_a_pool(ctx):
    with ctx.pool(device=1).alloc(1000):
        whole = json.loads(ctx.metrics())
        (pool,) = whole["pools"]
        assert (whole["version"], whole["backend"]) == (moorage.__version__, "cuda")
        assert (pool["device"], pool["blocks"], pool["requested_bytes"]) == (1, 1, 1000)
        assert pool["reserved_bytes"] == ctx.pool(device=1).stats().reserved


def test_prometheus_text_has_them_too(ctx):
    with ctx.pool().alloc(1000):
        lines = ctx.metrics("prometheus").splitlines()
    assert 'moorage_pool_requested_bytes{pool="default",kind="device",device="0"} 1000' in lines


def test_a_long_text_is_whole(ctx):
    pools = [ctx.create_pool("host", None) for _ in range(200)]
    assert len(json.loads(ctx.metrics("json"))["pools"]) == len(pools)
    text = ctx.metrics("prometheus")
    assert text.endswith("} 0\n")
    assert text.count("\nmoorage_pool_pin_failures_total{") == len(pools)


def test_an_unknown_format_and_a_closed_context_are_refused():
    with moorage.Context("host") as context, pytest.raises(moorage.InvalidError, match="xml"):
        context.metrics("xml")
    with pytest.raises(moorage.InvalidError):
        context.metrics()
