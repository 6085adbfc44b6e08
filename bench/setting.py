"""What the benchmarks share: our programs, and a folder to work in."""

import json
import os
from functools import cached_property
from itertools import count
from pathlib import Path

from .sides import ROOT, Worker, run


class Setting:
    """Programs are built when they are first wanted."""

    def __init__(self, scratch: Path, out: Path, seed: int = 0) -> None:
        self.scratch, self.out, self.seed, self.numbers = scratch, out, seed, count()

    def path(self) -> Path:
        """Return a path that nothing else has."""
        return self.scratch / str(next(self.numbers))

    def program(self, package: str) -> Path:
        """Return a Go package's program, which gpu/pack.sh may have built already."""
        folder = Path(os.environ.get("ZEROSHARD_PROGRAMS", self.scratch))
        if not (program := folder / Path(package).name).exists():
            run("go", "build", "-o", program, f"./{package}")
        return program

    def worker(self, kind: str, **job: object) -> Worker:
        """Return our side of a job: see bench/worker."""
        text = json.dumps(job, default=str)
        return Worker([self.program("bench/worker"), kind, text])

    def limit(self, kind: str, size: int) -> Worker:
        """Return a side that does no more than the machine must: see limits.c."""
        if not (program := self.scratch / "limits").exists():
            flags = ["-O3", "-march=native", "-ffp-contract=fast", "-fopenmp"]
            run("gcc", *flags, "-o", program, ROOT / "bench/limits/limits.c")
        return Worker([program, kind, size])

    @cached_property
    def text(self) -> Path:
        """A file to fine-tune on. Any text takes the same time."""
        sources = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("zero/*.go")])
        notes = self.scratch / "notes.txt"
        notes.write_text("".join(path.read_text() for path in sources))
        return notes
