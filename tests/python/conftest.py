import faulthandler
import gc
import os

import moorage
import pytest
import rig

for variable in "BACKEND", "LIMIT", "POLICY", "SLACK", "PINNED_CACHE", "HUGE_PAGES":
    os.environ.pop(f"MOORAGE_{variable}", None)


@pytest.fixture(autouse=True)
def watchdog():
    """A deadlock that holds the GIL ends the run with every thread's stack."""
    faulthandler.dump_traceback_later(300, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def ctx():
    """On the stand-in. Afterwards the model must have seen no violation, and hold no more."""
    before = rig.model.rig_held()
    with moorage.Context("cuda") as context:
        yield context
    if rig.model.rig_held() != before:
        gc.collect()
    assert rig.verdict() == ""
    assert rig.model.rig_held() == before


@pytest.fixture
def shared():
    """The default context's pool on device 0, which the test may limit."""
    pool = moorage.default_context().pool()
    yield pool
    pool.on_pressure(None)
    pool.set_limit(None)
    assert rig.verdict() == ""
    assert pool.stats().blocks == 0
    pool.trim()
