"""Running the programs that answer in JSON, one object a line."""

import contextlib
import json
import os
import select
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Answer = dict[str, Any]

TIMEOUT_SECONDS = 60

# Settings left in the shell would quietly change what "default configuration" means.
_SETTING_PREFIXES = ("MOORAGE_", "PYTORCH_", "RMM_")


class BenchError(Exception):
    """One measurement or program failed; the others can go on."""


class HangError(BenchError):
    """A program gave no answer in time."""


def _environment(extra: Mapping[str, str]) -> dict[str, str]:
    kept = {key: text for key, text in os.environ.items() if not key.startswith(_SETTING_PREFIXES)}
    return kept | dict(extra)


def _parse(line: str) -> Answer:
    try:
        answer: Answer = json.loads(line)
    except ValueError:
        raise BenchError(f"unreadable answer {line.strip()[:200]!r}") from None
    if "error" in answer:
        raise BenchError(answer["error"])
    return answer


def _ending(status: int) -> str:
    return f"killed by signal {-status}" if status < 0 else f"exit status {status}"


def output_of(
    command: Sequence[object],
    accepted: Sequence[int] = (0,),
    timeout: int = TIMEOUT_SECONDS,
    settings: Mapping[str, str] | None = None,
) -> str:
    """Run a program to its end."""
    try:
        done = subprocess.run(
            [str(word) for word in command],
            capture_output=True,
            text=True,
            env=_environment(settings or {}),
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise HangError(f"not done after {timeout} s") from None
    except OSError as failure:
        raise BenchError(str(failure)) from None
    if done.returncode not in accepted:
        last_words = (done.stdout + done.stderr).strip().splitlines()[-1:]
        raise BenchError(": ".join([_ending(done.returncode), *last_words]))
    return done.stdout


@dataclass(frozen=True)
class Usage:
    output: str
    seconds: float  # of CPU time, with that of its children
    peak_bytes: int  # never less than this process held when it forked


def usage_of(command: Sequence[object]) -> Usage:
    """Run a program to its end, however long that takes."""
    with tempfile.TemporaryFile("w+") as output:
        words = [str(word) for word in command]
        try:
            process = subprocess.Popen(words, stdout=output, env=_environment({}))
        except OSError as failure:
            raise BenchError(str(failure)) from None
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise BenchError(_ending(process.returncode))
        output.seek(0)
        return Usage(output.read(), used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)


def answer_of(
    command: Sequence[object], accepted: Sequence[int] = (0,), timeout: int = TIMEOUT_SECONDS
) -> Answer:
    return _parse(output_of(command, accepted, timeout))


def answers_of(command: Sequence[object]) -> list[Answer]:
    return [_parse(line) for line in output_of(command).splitlines()]


class Conversation:
    """A running program that greets, then answers each line that it is sent."""

    def __init__(
        self, command: Sequence[object], settings: Mapping[str, str], timeout: int = TIMEOUT_SECONDS
    ) -> None:
        self._timeout = timeout
        self._process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=_environment(settings),
        )
        assert self._process.stdin and self._process.stdout
        self._requests = self._process.stdin
        self._answers = self._process.stdout

    def ask(self, words: Sequence[object]) -> Answer:
        # If the program has died, listening says how.
        with contextlib.suppress(BrokenPipeError):
            print(*words, sep="\t", file=self._requests, flush=True)
        return self.listen()

    def listen(self) -> Answer:
        if not select.select([self._answers], [], [], self._timeout)[0]:
            self._process.kill()
            raise HangError(f"no answer in {self._timeout} s")
        line = self._answers.readline()
        if not line:
            raise BenchError(_ending(self._process.wait()))
        return _parse(line)

    def hang_up(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()

    def close(self) -> None:
        """Return once the program is gone, and its device memory with it."""
        self.hang_up()
        try:
            self._process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._answers.close()
