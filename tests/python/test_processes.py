"""Import, fork and exit."""

import pytest
from rig import run


def test_import_starts_no_driver_or_thread():
    said = run("""
        import os, pathlib
        before = os.listdir("/proc/self/task")
        import moorage
        print(os.listdir("/proc/self/task") == before)
        print("libcuda" in pathlib.Path("/proc/self/maps").read_text())
    """)
    assert said.split() == ["True", "False"]


def test_no_driver_is_needed():
    said = run("""
        import ctypes, contextlib, sys
        with contextlib.suppress(OSError):
            ctypes.CDLL("libcuda.so.1")
            sys.exit()
        import moorage
        print(moorage.default_context().backend)
        try:
            moorage.Context("cuda")
        except moorage.NoDriverError:
            print("refused")
    """)
    if not said:
        pytest.skip("a driver is installed")
    assert said.split() == ["host", "refused"]


def test_forks_beside_allocating_threads():
    said = run("""
        import os, sys, threading, time
        import moorage, rig

        context = moorage.default_context()
        pool, stop, forking = context.pool(), threading.Event(), threading.Event()
        stream = context.create_stream()
        kept = [pool.alloc(4, stream=stream), context.pool("pinned").alloc(4)]
        capsule, hold = kept[0].__dlpack__(), context.register(bytearray(64))
        plain = context.pool("host").alloc(4)
        common = context.create_pool("pinned", pinning=moorage.Pinning(inherited=True)).alloc(1)
        absent = context.create_pool("pinned", pinning=moorage.Pinning(dont_fork=True)).alloc(1)
        context.copy(kept[0], b"kept")
        context.copy(plain, b"host")

        def churn():
            own = context.create_stream()
            while not stop.is_set():
                pool.alloc(3 << 20, stream=own).__dlpack__()
                forking.wait()

        def refused(call):
            try:
                call()
            except moorage.ForkedError:
                return True

        sys.setswitchinterval(1e-4)
        # A sanitizer's malloc may be locked at the fork.
        threads = [threading.Thread(target=churn) for _ in range(0 if rig.SANITIZED else 3)]
        for thread in threads:
            thread.start()
        for turn in range(rig.PROCESSES):
            forking.set()
            time.sleep(0.001)
            if (child := os.fork()) == 0:
                calls = rig.model.rig_driver_calls()
                assert refused(lambda: pool.alloc(1)) and refused(stream.synchronize)
                assert refused(lambda: memoryview(absent))
                assert bytes(plain) == b"host"
                memoryview(common)[0] = turn
                del capsule, hold
                kept.clear()
                stream.close()
                assert rig.model.rig_driver_calls() == calls
                (sys.exit if turn % 10 == 0 else os._exit)(0)
            forking.clear()
            assert os.waitpid(child, 0)[1] == 0
            assert bytes(common) == bytes([turn])
        stop.set()
        forking.set()
        for thread in threads:
            thread.join()
        context.copy(plain, kept[0])
        print(bytes(plain).decode(), rig.verdict())
    """)
    assert said.split() == ["kept"]


@pytest.mark.parametrize(
    ("backend", "kind"), [("cuda", "pinned"), ("host", "pinned"), ("host", "device")]
)
def test_a_child_reads_views_and_keeps_its_writes(backend, kind):
    program = """
        import os, sys
        import moorage, rig

        buffer = moorage.Context(sys.argv[1]).pool(sys.argv[2]).alloc(4096)
        view = memoryview(buffer)
        view[0] = 7
        if (child := os.fork()) == 0:
            print(view[0], memoryview(buffer)[0], flush=True)
            view[0] = 9
            os._exit(0)
        print(os.waitpid(child, 0)[1], view[0])
    """
    assert run(program, backend, kind).split() == ["7", "7", "0", "7"]


@pytest.mark.parametrize("kind", ["pinned", "device"])
@pytest.mark.parametrize("step", ["pool.trim()", "context.close()"])
def test_a_child_keeps_what_its_parent_gives_back(kind, step):
    program = """
        import os, sys
        import moorage

        context = moorage.Context("host")
        pool = context.pool(sys.argv[1])
        view = memoryview(pool.alloc(4096))
        view[0] = 7
        gone, say = os.pipe()
        if (child := os.fork()) == 0:
            os.read(gone, 1)
            os._exit(view[0])
        del view
        eval(sys.argv[2])
        os.write(say, b".")
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run(program, kind, step) == "7\n"


def test_the_host_backend_gets_its_ram_back_after_the_child():
    said = run("""
        import os, pathlib
        import moorage

        def held():
            files = pathlib.Path("/proc/self/fd").iterdir()
            ours = [each for each in files if "memfd:moorage" in str(each.resolve())]
            return max(each.stat().st_blocks for each in ours) * 512 >> 20

        def fill(size):
            context.fill(pool.alloc(size), 1)
            pool.trim()

        context = moorage.Context("host")
        pool = context.pool()
        buffer = pool.alloc(8 << 20)
        context.fill(buffer, 1)
        gone, say = os.pipe()
        if (child := os.fork()) == 0:
            os.read(gone, 1)
            os._exit(0)
        del buffer
        pool.trim()
        fill(32 << 20)
        print(held())
        os.write(say, b".")
        os.waitpid(child, 0)
        fill(1)
        print(held())
    """)
    assert said.split() == ["8", "0"]


def test_exits_with_everything_under_way():
    # Each child is forked after the import alone, so it also shows that such a child has a driver.
    said = run("""
        import atexit, ctypes, gc, os, sys, threading
        atexit.register(lambda: late and late.pop().close())  # runs after the package's own
        late = []
        import moorage, rig

        gc.freeze()  # the modules so far, so that each exit is quick
        for turn in range(rig.PROCESSES):
            if (child := os.fork()) == 0:
                break
            assert os.waitpid(child, 0)[1] == 0, turn
        else:
            print("done")
            sys.exit()

        context = moorage.default_context() if turn % 2 else moorage.Context("cuda")
        pool, stream = context.pool(), context.create_stream()
        pinning = moorage.Pinning(background=True, piece_size=2 << 20, threads=1)
        pinned = context.create_pool("pinned", size=12 << 20, pinning=pinning)
        live, view = pool.alloc(64, stream=stream), memoryview(pinned.alloc(64))
        context.fill(live, 1, stream=stream)
        pool.alloc(64).use_on(stream)
        late.append(pool.alloc(64))
        atexit.register(pool.alloc(64).close)

        # A consumer in C that calls the deleter once the interpreter is gone.
        capsule, api = ctypes.py_object(live.__dlpack__()), ctypes.pythonapi
        api.PyCapsule_GetPointer.restype = ctypes.c_void_p
        tensor = api.PyCapsule_GetPointer(capsule, b"dltensor")
        api.PyCapsule_SetName(capsule, None)
        deleter = ctypes.c_void_p.from_address(tensor + 56)
        getattr(ctypes.CDLL(None), "__cxa_atexit")(deleter, ctypes.c_void_p(tensor), deleter)

        def churn():
            while True:
                pool.alloc(64, stream=stream).__dlpack__()

        sys.setswitchinterval(1e-4)
        threading.Thread(target=churn, daemon=True).start()
    """)
    assert said == "done\n"
