"""The processes that are compared, and how they take turns at the machine."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil  # type: ignore[import-untyped]

ROOT = Path(__file__).resolve().parent.parent
# Without these, PyTorch's time goes to page faults as malloc maps and unmaps tensors.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}

OPENBLAS = "PyTorch with OpenBLAS"


def with_openblas() -> dict[str, str]:
    """Return settings that replace PyTorch's MKL, which leaves AMD's AVX-512 unused."""
    wide = "avx512f" in Path("/proc/cpuinfo").read_text()
    return {
        **KEEP_MEMORY,
        "LD_PRELOAD": f"{sys.prefix}/lib/libopenblas.so.0",
        **({"OPENBLAS_CORETYPE": "SkylakeX"} if wide else {}),
    }


def peer(name: str, **job: object) -> list[object]:
    """Return the command of a module in peers/."""
    return [sys.executable, "-m", f"bench.peers.{name}", json.dumps(job, default=str)]


def run(*command: object) -> str:
    """Return what a command prints."""
    words, env = list(map(str, command)), {**os.environ, **KEEP_MEMORY}
    return subprocess.check_output(words, cwd=ROOT, env=env, text=True)


def reports(text: str) -> list[dict[str, Any]]:
    """Return the whole lines of JSON in a text. Libraries print other things too."""
    return [json.loads(line) for line in text.split("\n")[:-1] if line.startswith("{")]


class Side:
    """A process. It is stopped during the others' turns, or its threads would spin."""

    def __init__(
        self, command: Sequence[object], env: Mapping[str, str] = KEEP_MEMORY
    ) -> None:
        self.command, self.env = list(map(str, command)), {**os.environ, **env}
        self.turns: list[dict[str, float]] = []
        self.peak = 0
        """The resident bytes of its largest process, at most, once it has ended."""

    def __getitem__(self, figure: str) -> list[float]:
        return [turn[figure] for turn in self.turns]

    def start(self) -> None:
        """Start the process."""
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            self.command, cwd=ROOT, env=self.env, stdin=pipe, stdout=pipe, text=True
        )

    def turn(self) -> dict[str, float]:
        """Wait for a turn's work, and return its figures."""
        raise NotImplementedError

    def signal(self, method: str) -> None:
        """Suspend, resume or kill the process and all that it has started."""
        with suppress(psutil.NoSuchProcess):
            first = psutil.Process(self.process.pid)
            for process in [first, *first.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    getattr(process, method)()

    def finish(self) -> None:
        """Let it run to its end."""
        assert self.process.stdin and self.process.stdout
        self.signal("resume")
        self.process.stdin.close()
        self.last_words = self.process.stdout.read()
        _, self.process.returncode, usage = os.wait4(self.process.pid, 0)
        if self.process.returncode != 0:
            sys.exit(f"{self.command} failed")
        self.peak = usage.ru_maxrss << 10


class Worker(Side):
    """It answers each line of its input with a line of JSON: the figures of a turn."""

    def turn(self) -> dict[str, float]:
        assert self.process.stdout
        print(file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            for figures in reports(line):
                return figures
        sys.exit(f"{self.command} failed")


class Trainer(Side):
    """It trains as for a user, and adds a line to a log as each step ends.

    A turn is so many steps, by this process's clock. The run must have more than its
    turns, since the last step is not like the others.
    """

    POLL = 0.005

    def __init__(
        self,
        command: Sequence[object],
        log: Path,
        steps: int = 1,
        env: Mapping[str, str] = KEEP_MEMORY,
    ) -> None:
        super().__init__(command, env)
        self.log, self.steps, self.done, self.read = log, steps, 0, 0

    def turn(self) -> dict[str, float]:
        start, due = time.perf_counter(), self.done + self.steps
        while self.done < due:
            if self.process.poll() is not None:
                sys.exit(f"{self.command} ended after {self.done} steps")
            time.sleep(self.POLL)
            with suppress(FileNotFoundError), self.log.open("rb") as log:
                log.seek(self.read)
                news = log.read()
                self.read += len(news)
                self.done += news.count(b"\n")
        steps = self.done - due + self.steps
        return {"seconds": (time.perf_counter() - start) / steps}

    def logged(self, figure: str) -> list[float]:
        """Return a figure of each step, from a log in JSON."""
        return [step[figure] for step in reports(self.log.read_text())]


def fastest(sides: Mapping[str, Side]) -> str:
    """Return the name of the side whose median turn was shortest."""
    return min(sides, key=lambda name: median(sides[name]["seconds"]))


def take_turns(sides: Sequence[Side], turns: int, warm_up: int = 2) -> None:
    """Run the sides one at a time, in an order that flips, and keep their figures."""
    with ExitStack() as running:
        for number in range(warm_up + turns):
            for side in sides[:: -1 if number % 2 else 1]:
                if number == 0:
                    side.start()
                    running.callback(side.signal, "kill")
                side.signal("resume")
                figures = side.turn()
                side.signal("suspend")
                if number >= warm_up:
                    side.turns.append(figures)
        for side in sides:
            side.finish()
        running.pop_all()
