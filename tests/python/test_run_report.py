"""`moorage run --report` on whole programs."""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import termios
import textwrap
import time
from pathlib import Path

import pytest
import rig

MOORAGE = rig.BUILD / "moorage"
START = (
    "import moorage, os, signal, sys, time; MIB = 1 << 20; "
    "pool = moorage.default_context().pool()\n"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MOORAGE_BACKEND", "sim")
    monkeypatch.setenv("MOORAGE_LIMIT", "256MiB")
    for name in "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID":
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def start(program, *options, python=sys.executable, first=START, preload=False, **pipes):
    with open("job.py", "w", encoding="utf-8") as file:  # noqa: PTH123
        file.write(first + textwrap.dedent(program).lstrip("\n"))
    command = [
        MOORAGE,
        "run",
        *([] if preload else ["--no-preload"]),
        "--report",
        "m.html",
        *options,
        "--",
        python,
        "job.py",
    ]
    return subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", **pipes)


def finish(process, status=0):
    """Standard error, with no folders and with single spaces."""
    with process:
        text = process.stderr.read()
    assert process.returncode == status, text
    assert "Sanitizer" not in text
    return re.sub(r" +", " ", re.sub(r"\(/\S*/", "(", text))


def pages(folder):
    found = sorted(folder.glob("*.html"))
    assert all(page.read_text().endswith("</html>\n") for page in found)
    return [page.name for page in found]


def test_running_out_names_the_request_the_holders_and_the_card(folder):
    program = """
        def weights():
            return [pool.alloc(40 * MIB) for _ in range(4)]
        held = weights(), pool.alloc(20 * MIB)
        pool.alloc(100 * MIB)
    """
    text = finish(start(program, "--spill", "1MiB"), 1)
    assert text.count("Out of memory") == 1
    assert "a request for 100.00 MiB failed with 180.00 MiB live" in text
    assert "The request came from <module> (job.py:5)" in text
    assert re.search(r"160.00 MiB 88.9% 4 blocks \S+ \(job.py:3\)\n", text)
    assert "20.00 MiB 11.1% 1 block <module> (job.py:4)\n" in text
    assert "a card that has 280 MiB free" in text
    assert pages(folder) == ["m.html"]


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGABRT, signal.SIGTERM, signal.SIGINT])
def test_a_crash_is_named_loses_nothing_and_keeps_its_status(folder, death):
    program = f"""
        import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        held = pool.alloc(3 * MIB)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.raise_signal({death.value})
    """
    text = finish(start(program), -death)
    assert "3.00 MiB 100.0% 1 block <module> (job.py:3)" in text
    assert f"The process died of signal {death.value} ({signal.strsignal(death)})." in text
    assert "the run's peak is unknown" in text
    assert "this part of the run fits" in text
    assert sorted(path.name for path in folder.iterdir()) == ["job.py", "m.html"]


@pytest.mark.parametrize(
    ("is_child", "end", "status", "said"),
    [
        (False, "os._exit(0)", 0, None),
        (False, "sys.exit(3)", 3, "failed with exit status 3."),
        (True, "sys.exit(0)", 0, None),
        (True, "sys.exit(3)", 0, "failed with exit status 3."),
        (True, "os.kill(os.getpid(), 9)", 0, "died, or left by _exit() or exec()."),
    ],
)
def test_only_a_process_that_ended_well_has_a_peak(is_child, end, status, said):
    first = "import os\nif os.fork(): os.wait(); os._exit(0)\n" * is_child + START
    text = finish(start(f"held = pool.alloc(MIB); {end}", first=first), status)
    assert re.findall("^The process (.*)", text, re.MULTILINE) == ([said] if said else [])
    assert ("peaks at 1.00 MiB.\n" in text) == ("this trace fits" in text) == (said is None)


def test_only_the_latest_further_pages_of_each_outcome_stay(folder):
    program = """
        held = pool.alloc(MIB)
        for number in range(106):
            if (child := os.fork()) == 0:
                try:
                    moorage.Context().pool().alloc((1000 if number == 0 else 1) * MIB)
                finally:
                    os.kill(os.getpid(), 9) if number == 1 else sys.exit()
            os.write(2, b"%d\\n" % os.wait()[0])
            while number < 6 and not os.path.exists(f"m.{child}.html"):
                time.sleep(0.01)
            if number == 3:
                open(f"m.{child}.html", "w").write("The user's own.</html>\\n")
    """
    text = finish(start(program))
    ids = re.findall(r"^\d+$", text, re.MULTILINE)
    kept = [*ids[:2], ids[3], *ids[6:]]
    assert set(pages(folder)) == {"m.html", *(f"m.{each}.html" for each in kept)}
    assert text.count("the oldest are now removed") == 1


def test_each_program_of_one_process_has_its_page(folder):
    program = """
        held = pool.alloc(len(sys.argv) * MIB)
        if len(sys.argv) < 3:
            os.execv(sys.executable, [sys.executable, *sys.argv, "again"])
        os.write(2, b"%d\\n" % os.getpid())
    """
    pid = re.search(r"^\d+$", finish(start(program)), re.MULTILINE)[0]
    assert set(pages(folder)) == {"m.html", f"m.{pid}.html", f"m.{pid}.2.html"}


def test_each_rank_and_each_further_process_has_its_page(folder):
    program = """
        for rank in 0, 1, 1:
            if os.fork() == 0:
                os.environ.update(RANK=str(rank), WORLD_SIZE="2")
                held = moorage.Context().pool().alloc((rank + 1) * MIB)
                os.closerange(3, 1024)
                os._exit(0)
            os.write(2, b"%d\\n" % os.wait()[0])  # at once, since the report shares the pipe
        held = pool.alloc(5 * MIB)
    """
    text = finish(start(program))
    ids = re.findall(r"^\d+$", text, re.MULTILINE)
    assert set(pages(folder)) == {
        "m.html",
        "m.rank0.html",
        "m.rank1.html",
        f"m.rank1.{ids[2]}.html",
    }
    assert re.search(
        f"rank 0, process {ids[0]}:\n.*\nLive memory on device 0 peaks at 1.00 M", text
    )
    assert re.search(
        f"rank 1, process {ids[1]}:\n.*\nLive memory on device 0 peaks at 2.00 M", text
    )


@pytest.mark.skipif(rig.SANITIZED, reason="its replays take too long")
def test_a_long_run_is_bounded_and_keeps_the_holders_of_old_blocks():
    program = """
        import random, re
        def size_of_recording():
            pattern = r"memfd:moorage.*\\n(?:.*\\n){3}Rss: +(\\d+)"
            found = re.findall(pattern, open("/proc/self/smaps").read())
            return max(map(int, found))
        weights = [pool.alloc(MIB) for _ in range(100)]
        source, slots, sizes = random.Random(1), [None] * 3000, []
        for step in range(300_000):
            slots[source.randrange(3000)] = pool.alloc(1024)
            if step == 50_000:
                del weights[60:]
            if step % 100_000 == 99_999:
                sizes.append(size_of_recording())
        assert 8000 < sizes[0] and sizes[2] <= sizes[0] + 8, sizes
        pool.alloc(999 * MIB)
    """
    text = finish(start(program), 1)
    assert "AssertionError" not in text
    assert re.search(r"60.00 MiB \S+ 60 blocks \S+ \(job.py:7\)\n", text)
    assert re.search(r"2.93 MiB \S+ 3000 blocks <module> \(job.py:10\)\n", text)
    assert "this part of the run" in text
    assert "growing" not in text


@pytest.mark.parametrize(
    ("steps", "end", "said"),
    [
        (2_000, "pool.alloc(999 * MIB)", "Its low point rose from 110.00 MiB in the second"),
        (300_000, "", "10.00 MiB from the second quarter of the run and 10.00 MiB from the third"),
    ],
)
def test_a_leak_is_named_though_it_is_freed_at_the_end(steps, end, said):
    program = f"""
        weights, leak = pool.alloc(100 * MIB), []
        try:
            for step in range({steps}):
                if step % {steps // 40} == {steps // 80}:
                    leak.append(pool.alloc(MIB))
                pool.alloc(1024)
            {end}
        finally:
            leak.clear()
    """
    text = finish(start(program), 1 if end else 0)
    assert f"Live memory keeps growing. {said}" in text
    assert "What piles up most: <module> (job.py:6).\n" in text


@pytest.mark.parametrize("file", ["<python-input-4>", "<timed exec>", "train", "a b/run.ipynb"])
def test_code_from_any_kind_of_file_is_a_holder(file):
    text = finish(start(f"exec(compile('held = pool.alloc(MIB)', {file!r}, 'exec'))"))
    assert f"1 block <module> ({file}:1)\n" in text


@pytest.mark.parametrize("file", ["<frozen runpy>", "<eval_with_key>.3"])
def test_code_that_python_or_pytorch_made_is_no_holder(file):
    text = finish(start(f"exec(compile('held = pool.alloc(MIB)', {file!r}, 'exec'))"))
    assert "1 block <module> (job.py:2)\n" in text


def test_it_is_said_when_stacks_no_longer_fit():
    program = """
        for cell in range(22_000):
            exec(compile("pool.alloc(1)", f"{cell:0380}.py", "exec"))
    """
    assert "too many different stacks" in finish(start(program))


PASS_TIME = "for _ in range(70_000): pool.alloc(1)"


@pytest.mark.skipif(rig.SANITIZED, reason="its replays take too long")
@pytest.mark.parametrize(("last", "peak"), [(100, 150), (120, 160)])
def test_a_long_run_keeps_its_peak_and_who_held_it(last, peak):
    program = f"""
        weights = pool.alloc(30 * MIB)
        pool.alloc(90 * MIB)
        early = [pool.alloc(40 * MIB) for _ in range(3)]
        del early
        later = pool.alloc(10 * MIB)
        moorage.default_context().pool("pinned").alloc(200 * MIB)
        {PASS_TIME}
        pool.alloc({last} * MIB)
    """
    text = finish(start(program))
    assert f"Live memory on device 0 peaks at {peak}.00 MiB.\n" in text
    held = [("120", "4"), ("30", "2")] if peak == 150 else [("120", "9"), ("30", "2"), ("10", "6")]
    assert re.findall(r"(\d+)\.00 MiB \S+ \d blocks? \S+ \(job.py:(\d+)", text) == held
    assert int(re.search(r"has (\d+) MiB free", text)[1]) >= peak
    assert "(peak 200.00 MiB)" in text


@pytest.mark.skipif(rig.SANITIZED, reason="its replays take too long")
@pytest.mark.parametrize("seed", range(3))
def test_the_peak_of_a_long_random_run_is_the_programs_own_count(seed):
    program = f"""
        import random
        source, slots, live, peak = random.Random({seed}), {{}}, 0, (0, 0)
        for _ in range(100_000):
            slot = source.randrange(100)
            if slot in slots:
                live -= slots.pop(slot)[0]
            else:
                size = source.randrange(1, 10) << 10
                slots[slot] = size, pool.alloc(size)
                live += size
            if live > peak[0]:
                peak = live, len(slots)
        slots.clear()
        {PASS_TIME}
        print("counted", peak[0] >> 10, peak[1], file=sys.stderr)
    """
    text = finish(start(program))
    size, count = re.search(r"counted (\d+) (\d+)", text).groups()
    assert f"peaks at {size}.00 KiB.\n" in text
    assert f" {size}.00 KiB 100.0% {count} blocks <module>" in text


@pytest.mark.parametrize("later", ["", *([] if rig.SANITIZED else [PASS_TIME])])
def test_a_spilled_block_keeps_its_line_and_tells_how_much_spilled(later):
    program = f"""
        weights = pool.alloc(208 * MIB)
        cache = pool.alloc(64 * MIB)
        print("spilled", pool.stats().spilled_live >> 20, file=sys.stderr)
        {later}
    """
    text = finish(start(program, "--spill", "1GiB", "--trace", "t"))
    assert "spilled 16\n" in text
    assert "1 block <module> (job.py:2)\n" in text
    assert "1 block <module> (job.py:3), of which 16.00 MiB spilled to RAM\n" in text
    recorded = subprocess.check_output([MOORAGE, "report", "t", "--text"])
    assert b"of 64.00 MiB, of which 16.00 MiB spilled to RAM\n" in recorded


def test_a_file_size_limit_leaves_a_report_of_a_failure(folder):
    program = """
        import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (17 * MIB, 17 * MIB))
        held = pool.alloc(MIB)
        pool.alloc(999 * MIB)
    """
    assert "999.00 MiB failed with 1.00 MiB live" in finish(start(program), 1)
    assert pages(folder) == ["m.html"]


@pytest.mark.skipif(rig.SANITIZED, reason="its replays take too long")
def test_blocks_that_a_file_size_limit_leaves_out_make_the_peak_unknown():
    program = f"""
        import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (17 * MIB, 17 * MIB))
        held = [pool.alloc(1) for _ in range(20_000)]
        {PASS_TIME}
    """
    assert "the run's peak is unknown" in finish(start(program))


def test_a_failure_is_reported_while_the_program_hangs_and_is_not_replaced(folder):
    program = """
        held = pool.alloc(200 * MIB)
        try:
            pool.alloc(100 * MIB)
        except moorage.OutOfMemoryError:
            for _ in range(70_000):
                pool.alloc(1)
        sys.stdin.read()
    """
    process = start(program, stdin=subprocess.PIPE)
    assert "which still runs" in process.stderr.readline()
    assert "100.00 MiB failed with 200.00 MiB live" in process.stderr.readline()
    page = (folder / "m.html").read_text()
    process.stdin.close()
    assert "report of its last failed allocation is in m.html" in finish(process)
    assert (folder / "m.html").read_text() == page


WAITS = """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    held = pool.alloc(MIB)
    print("ready", file=sys.stderr)
    while True:
        time.sleep(0.01)
"""


def test_signals_reach_the_program(folder):
    process = start(WAITS)
    assert process.stderr.readline() == "ready\n"
    process.kill()
    assert finish(process, -signal.SIGKILL) == ""
    process = start(WAITS)
    assert process.stderr.readline() == "ready\n"
    process.terminate()
    assert "peaks at 1.00 MiB" in finish(process, 7)
    assert pages(folder) == ["m.html"]


# Real-time signals queue, so a second delivery cannot merge with the first.
COUNTS = """
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN, signal.SIGRTMAX])
    print(os.getpid(), file=sys.stderr)
    signal.sigwait([signal.SIGRTMAX])
    count = 0
    while signal.sigtimedwait([signal.SIGRTMIN], 0):
        count += 1
    sys.exit(count)
"""


def children(process, count):
    listing = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    while len(found := listing.read_text().split()) < count:
        time.sleep(0.01)
    return list(map(int, found))


def idle_child(process):
    cmdline = Path(f"/proc/{children(process, 2)[1]}/cmdline")
    while not cmdline.read_text().startswith("(signals)"):
        time.sleep(0.01)
    assert not re.search("moorage |--report|m.html", cmdline.read_text().replace("\0", " "))
    return int(cmdline.parent.name)


@pytest.mark.parametrize("target", ["process", "group", "each process", "a group that it has left"])
def test_a_signal_arrives_once(target):
    leave = "os.setpgid(0, 0)\n" if "left" in target else ""
    process = start(COUNTS, first="import os, signal, sys\n" + leave, start_new_session=True)
    job, idle = int(process.stderr.readline()), idle_child(process)
    receivers = {"process": [process.pid], "each process": [process.pid, job, idle]}
    for receiver in receivers.get(target, [-process.pid]):
        os.kill(receiver, signal.SIGRTMIN)
    process.send_signal(signal.SIGRTMAX)
    finish(process, 1)
    assert not Path(f"/proc/{idle}").exists()


@pytest.mark.parametrize("leave", ["", "os.setpgid(0, 0)"])
def test_ctrl_c_ends_the_program_and_leaves_a_page(leave):
    keyboard, terminal = os.openpty()
    process = start(
        WAITS.replace("SIGTERM", "SIGINT"),
        first=f"{START}{leave}\n",
        stdin=terminal,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    assert process.stderr.readline() == "ready\n"
    os.write(keyboard, b"\x03")
    assert "The whole report is in m.html" in finish(process, 7)
    os.close(keyboard)
    os.close(terminal)


def test_a_pipe_ends_when_the_program_closes_it():
    program = """
        os.write(1, os.read(0, 9))
        os.close(1)
        sys.exit(int(sys.stdin.read()))
    """
    process = start(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    os.write(process.stdin.fileno(), b"echo")
    assert process.stdout.read() == "echo"
    process.stdin.write("5")
    process.stdin.close()
    finish(process, 5)


def test_a_page_whose_writer_is_killed_is_named():
    program = """
        os.mkfifo("m.html")
        if os.fork() == 0:
            moorage.Context().pool().alloc(MIB)
            os._exit(0)
        sys.stdin.read()
    """
    process = start(program, stdin=subprocess.PIPE)
    os.kill(children(process, 3)[2], signal.SIGKILL)
    process.stdin.close()
    assert "the writing of m.html was cut short: Killed" in finish(process)


def test_a_recording_can_be_made_beside_it():
    assert "peaks at 1.00 MiB" in finish(start("pool.alloc(MIB)", "--trace", "t"))
    assert b"peaks at 1.00 MiB" in subprocess.check_output([MOORAGE, "report", "t", "--text"])


@pytest.mark.parametrize("option", ["--trace", "--report"])
def test_only_an_empty_file_or_one_of_the_same_kind_is_replaced(folder, option):
    assert "would replace job.py" in finish(start("pool.alloc(MIB)", option, "job.py"), 2)
    assert (folder / "job.py").read_text() == START + "pool.alloc(MIB)"
    target = folder / "target"
    old = Path(__file__).parents[1] / "cli/samples/version1.trace"
    target.write_bytes(old.read_bytes() if option == "--trace" else b"")
    for size in 1, 2:
        before = target.read_bytes()
        finish(start(f"pool.alloc({size} * MIB)", option, "target"))
        assert target.read_bytes() != before


def test_a_rank_replaces_no_other_kind_of_file(folder):
    (folder / "m.rank1.html").write_text("notes")
    text = finish(start("pool.alloc(MIB)", env={**os.environ, "RANK": "1", "WORLD_SIZE": "2"}))
    assert "peaks at 1.00 MiB" in text
    assert "m.rank1.html exists and is not a report" in text
    assert (folder / "m.rank1.html").read_text() == "notes"


def test_what_cannot_be_reported_is_said(folder):
    assert "no process allocated through Moorage" in finish(start(""))
    assert "cannot write absent/m.html" in finish(start("", "--report", "absent/m.html"), 2)
    assert "takes the name of a file" in finish(start("", "--report", "."), 2)
    os.mkfifo("pipe")
    assert "takes the name of a file" in finish(start("", "--report", "pipe"), 2)
    assert "no report" not in finish(start("", env={**os.environ, "MOORAGE_LIMIT": "much"}), 2)
    assert "cannot run absent" in finish(start("", python="absent"), 127)
    program = """
        import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))
        held = pool.alloc(MIB), pool.alloc(MIB)
    """
    assert finish(start(program)) == (
        "moorage: warning: this process gets no report: its recording needs a file size limit "
        "(ulimit -f) of at least 17.00 MiB, not 1.00 MiB\n"
    )
    assert pages(folder) == []


def test_a_program_that_writes_over_its_recording_gets_a_plain_answer():
    program = """
        import ctypes, random
        held = [pool.alloc(MIB) for _ in range(50)]
        spans = [[int(end, 16) for end in line.split()[0].split("-")]
                 for line in open("/proc/self/maps") if "memfd:moorage" in line]
        (first,) = [first for first, end in spans if end - first > 64 * MIB]
        source = random.Random(int(os.environ["SEED"]))
        for _ in range(100):
            ctypes.memset(first + source.randrange(32, 3200), source.randrange(256), 1)
        os._exit(0)
    """
    for seed in range(4):
        text = finish(start(program, env={**os.environ, "SEED": str(seed)}))
        assert "no report of process" in text or "The whole report" in text


# ctypes lets go of the GIL for each call, as PyTorch does.
WITH_CTYPES = f"""\
import ctypes, threading, _thread, time; from ctypes import byref, c_size_t, c_void_p; \
moorage = ctypes.CDLL({str(rig.BUILD / "libmoorage.so")!r}); \
context, pool = c_void_p(), c_void_p(); \
moorage.moor_open(None, byref(context)); moorage.moor_pool_default(context, 0, 0, byref(pool)); \
request = lambda size: (pool, c_size_t(size << 20), None, byref(c_void_p()))
"""


@pytest.fixture(params=range(10, 15))
def python(request):
    if rig.SANITIZED:
        pytest.skip("other interpreters have no sanitizer")
    minor = request.param
    found = sys.executable if minor == sys.version_info.minor else shutil.which(f"python3.{minor}")
    if found is None or subprocess.run([found, "-V"], capture_output=True).returncode != 0:
        pytest.skip("that Python is not installed")
    return found


def test_once_python_exits_only_the_exiting_thread_has_lines(python):
    program = """
        def both(size):
            moorage.moor_alloc(*request(size))
            turn.set(); done.acquire()
        def daemon():
            open("/proc/thread-self/comm", "w").write("loader")
            for size in 8, 6:
                turn.wait(); turn.clear()
                moorage.moor_alloc(*request(size))
                done.release()
        turn, done = threading.Event(), threading.Semaphore(0)
        threading.Thread(target=daemon, daemon=True).start()
        import atexit; atexit.register(lambda: (moorage.moor_alloc(*request(7)), both(0)))
        both(9)
    """
    text = finish(start(program, python=python, first=WITH_CTYPES))
    assert re.findall(r"(\d)\.00 MiB \S+ 1 block (.*)", text) == [
        ("9", "both (job.py:3)"),
        ("8", "daemon (job.py:9)"),
        ("7", "<lambda> (job.py:13)"),
        ("6", "thread loader"),
    ]


def test_each_python_has_its_lines(python):
    program = """
        def größe(depth):
            return größe(depth - 1) if depth else moorage.moor_alloc(*request(9))
        größe(100)
        def 生成():
            yield moorage.moor_alloc(*request(8))
        class Layer:
            def __init__(self):
                list(生成())
                moorage.moor_alloc(*request(7))
        Layer()
        for cell in 6, 5:
            exec(compile("moorage.moor_alloc(*request(cell))", f"😀{cell}.py", "exec"))
        thread = threading.Thread(target=lambda: moorage.moor_alloc(*request(4)))
        thread.start(); thread.join()
        bare = request(3)
        open("/proc/thread-self/comm", "w").write("pt_autograd_0")
        _thread.start_new_thread(moorage.moor_alloc, bare)
        while not bare[3]._obj:
            time.sleep(0.01)
        time.sleep(0.2)
    """
    text = finish(start(program, python=python, first=WITH_CTYPES))
    assert re.findall(r"(\d)\.00 MiB \S+ 1 block (.*)", text) == [
        ("9", "größe (job.py:3)"),
        ("8", "生成 (job.py:6)"),
        ("7", "__init__ (job.py:10)"),
        ("6", "<module> (😀6.py:1)"),
        ("5", "<module> (😀5.py:1)"),
        ("4", "<lambda> (job.py:14)"),
        ("3", "backward pass"),
    ]


def test_a_function_is_not_taken_for_one_that_was_at_its_address(python):
    program = """
        for cell in range(9, 5, -1):
            space = {"moorage": moorage}
            exec(compile("def f(r): moorage.moor_alloc(*r)", f"cell{cell}.py", "exec"), space)
            space["f"](request(cell))
            space.clear()
    """
    text = finish(start(program, python=python, first=WITH_CTYPES))
    assert re.findall(r"(\d)\.00 MiB \S+ 1 block f \(cell(\d)", text) == [(n, n) for n in "9876"]


STAND_IN = rig.BUILD / "tests/backend/cuda_stand_in"
HOLDERS = Path(__file__).with_name("holders.cpp")


@pytest.fixture
def stand_in(monkeypatch):
    if rig.SANITIZED:
        pytest.skip("the preload would come before the sanitizer")
    monkeypatch.setenv("MOORAGE_BACKEND", "cuda")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(STAND_IN))


def build_holders(*flags):
    compiler = os.getenv("CXX", "c++").split()
    libraries = [STAND_IN / "libcuda.so.1"]
    subprocess.check_call([*compiler, "-O1", *flags, HOLDERS, *libraries, "-o", "solver"])


def report_of(*command):
    run = [MOORAGE, "run", "--report", "m.html", "--", *command]
    return finish(subprocess.Popen(run, stderr=subprocess.PIPE, encoding="utf-8"), 1)


def line_with(comment):
    lines = HOLDERS.read_text().splitlines()
    (number,) = (i + 1 for i, line in enumerate(lines) if line.endswith(f"// {comment}"))
    return f"(holders.cpp:{number})"


@pytest.mark.parametrize("flags", [["-g"], ["-g", "-no-pie"]])
def test_native_holders_have_lines_even_after_a_flood_of_small_blocks(stand_in, flags):
    build_holders(*flags)
    said = report_of("./solver", "6000")
    assert f"came from main {line_with('failure')} in solver.\n" in said
    assert f"64.00 MiB 66.7% 1 block solver::Grid::grow {line_with('grid')} in solver\n" in said
    # Some releases of addr2line name the function into which it was inlined.
    said = said.replace("block outer", "block inlined")
    assert f"32.00 MiB 33.3% 1 block inlined {line_with('inlined')} in solver\n" in said


@pytest.mark.parametrize("lacks", ["lines", "addr2line"])
def test_without_lines_native_holders_are_functions(stand_in, monkeypatch, lacks):
    build_holders("-g0" if lacks == "lines" else "-g")
    if lacks == "addr2line":
        monkeypatch.setenv("PATH", "/absent")
    said = report_of("./solver")
    assert "64.00 MiB 66.7% 1 block solver::Grid::grow in solver\n" in said
    assert "32.00 MiB 33.3% 1 block outer in solver\n" in said


def test_a_stripped_or_rebuilt_program_gets_no_wrong_name(stand_in, folder):
    build_holders("-s")
    assert "96.00 MiB 100.0% 2 blocks solver\n" in report_of("./solver")
    build_holders("-g", "-O0")
    (folder / "solver").rename("other")
    build_holders("-g")
    # The reporter is stopped until the file has changed.
    command = [MOORAGE, "run", "--report", "m.html", "--", "sh", "-c", "kill -STOP $PPID; ./solver"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8")
    shell = Path(f"/proc/{children(process, 1)[0]}/stat")
    while shell.read_text().split()[2] != "Z":
        time.sleep(0.01)
    (folder / "other").rename("solver")
    process.send_signal(signal.SIGCONT)
    assert "96.00 MiB 100.0% 2 blocks solver\n" in finish(process, 1)


def test_under_python_a_native_holder_is_its_library(stand_in):
    program = """
        from ctypes import CDLL, byref, c_size_t, c_void_p
        driver, context = CDLL("libcuda.so.1"), c_void_p()
        assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
        assert driver.cuCtxPushCurrent_v2(context) == 0
        assert driver.cuMemAlloc_v2(byref(c_void_p()), c_size_t(64 << 20)) == 0
    """
    said = finish(start(program, first="", preload=True))
    assert re.search(r"64.00 MiB \S+ 1 block (\S+ .*in )?(libffi|_ctypes)", said)


@pytest.fixture
def with_ring(stand_in):
    """The start of a program that has a library like NCCL."""
    source = HOLDERS.with_name("collective.c")
    build = [*os.getenv("CC", "cc").split(), "-shared", "-fPIC", f"-I{source.parents[2]}/src"]
    subprocess.check_call([*build, source, STAND_IN / "libcuda.so.1", "-o", "libring.so"])
    return textwrap.dedent("""
        import os, resource, subprocess
        from ctypes import CDLL, byref, c_size_t, c_void_p
        driver, ring, context = CDLL("libcuda.so.1"), CDLL("./libring.so"), c_void_p()
        assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
        assert driver.cuCtxPushCurrent_v2(context) == 0
        ring.buffer_create.restype = c_void_p
    """)


def test_a_library_that_cannot_create_memory_has_run_out(with_ring):
    program = """
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for size in 300 << 20, 1 << 40:
            ring.buffer_create(c_size_t(size))
    """
    said = finish(start(program, "--strict", first=with_ring, preload=True), -signal.SIGABRT)
    assert "a request for 1.00 TiB failed with 300.00 MiB live" in said
    assert "came from buffer_create in libring.so, called from <module> (job.py:10)." in said


def test_memory_that_a_library_creates_is_in_the_report_and_top_but_in_no_trace(with_ring):
    program = f"""
        kept, gone = (ring.buffer_create(c_size_t(size << 20)) for size in (300, 20))
        ring.buffer_destroy(c_void_p(gone), c_size_t(20 << 20))
        subprocess.check_call(["{MOORAGE}", "top", "--once", str(os.getpid())], stdout=2)
        assert driver.cuMemAlloc_v2(byref(c_void_p()), c_size_t(100 << 20)) == 0
    """
    said = finish(start(program, "--strict", "--trace", "t.trace", first=with_ring, preload=True))
    assert "\n in libring.so 300.00 MiB\n" in said
    assert "300.00 MiB 75.0% 1 block buffer_create in libring.so\n" in said
    assert "warning" not in said
    traced = subprocess.check_output([MOORAGE, "report", "t.trace", "--text"], text=True)
    assert "peaks at 100.00 MiB" in traced
