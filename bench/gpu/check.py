"""Check the CUDA back end on this machine's GPUs, from what pack.sh has packed.

It runs the suites, compute-sanitizer and the benchmarks, in under ten minutes.
The exit status is 0 only if all of them ran and passed.
"""

import argparse
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

START = time.monotonic()
ROOT = Path(__file__).resolve().parents[2]
SUITE, KERNELS, ALONE = "suite.test", "internal/backend/gpu/kernels", "device/cuda"
# The second by which each part must have ended, so that one that hangs spares the rest.
ALONE_BY, SUITES_BY = 60, 330
BENCHMARKS_BY = {"update": 370, "groupnorm": 460, "offload": 570}
SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck"]
PASSED = "passed"
ROUTINE = re.compile(r" *(=== |--- PASS|--- SKIP)")  # in the output of tests
GREETING = """
import torch
torch.cuda.is_available() or exit("PyTorch finds no GPU.")
print(torch.cuda.device_count(), "x", torch.cuda.get_device_name(), end=", ")
print("PyTorch", torch.__version__)
"""


@dataclass
class Part:
    """One command, and how it ended."""

    name: str
    command: list[str]
    by: int
    folder: Path = ROOT
    proof: str = ""
    """A pattern in the output of a command that did its work."""
    verdict: str = "did not run"
    output: str = ""

    def run(self) -> None:
        """Run it until its time is up, and then end all that it has started."""
        pipe, began = subprocess.PIPE, time.monotonic()
        process = subprocess.Popen(
            self.command,
            cwd=self.folder,
            stdout=pipe,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        try:
            self.output, _ = process.communicate(timeout=START + self.by - began)
            passed = process.returncode == 0 and re.search(self.proof, self.output)
            self.verdict = PASSED if passed else "FAILED"
        except subprocess.TimeoutExpired as late:
            self.output = (late.output or b"").decode(errors="replace")
            self.verdict = "RAN OUT OF TIME"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        skips = len(re.findall("--- SKIP", self.output))
        note = f", {skips} skipped" if skips else ""
        print(f"{self.name}: {self.verdict} ({time.monotonic() - began:.0f} s{note})")


def library_path() -> str:
    """Return the loader's path, with the CUDA libraries of pip or conda in front."""
    wheels = importlib.util.find_spec("nvidia")
    homes = (wheels and wheels.submodule_search_locations) or []
    folders = [str(lib) for home in homes for lib in Path(home).glob("*/lib")]
    folders += [str(lib.parent) for lib in Path(sys.prefix).glob("lib/libnvrtc.so.??")]
    return ":".join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))


def tests(pattern: str) -> list[Part]:
    """Return the packed suites, and then the kernels' under each sanitizer tool."""
    suite = [f"./{SUITE}", "-test.v", f"-test.run={pattern}"]
    parts = []
    for program in sorted(ROOT.rglob(SUITE)):
        name = str(program.parent.relative_to(ROOT))
        by = ALONE_BY if name == ALONE else SUITES_BY
        parts.append(Part(name, suite, by, program.parent, "(?m)^PASS$"))
    path = os.environ["PATH"] + ":/usr/local/cuda/bin"
    sanitizer = shutil.which("compute-sanitizer", path=path)
    for tool in SANITIZER_TOOLS:
        part = Part(f"compute-sanitizer {tool}", [], SUITES_BY, ROOT / KERNELS)
        if sanitizer:
            part.command = [sanitizer, "--tool", tool, "--error-exitcode", "1", *suite]
            part.proof = "(?s)--- PASS.*SUMMARY: 0 "
        else:
            part.verdict = "DID NOT RUN: it is not on the PATH"
        parts.append(part)
    return parts


def main() -> None:
    """Run every part, whatever becomes of the others."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, default="check.log", help="for all output")
    parser.add_argument("--run", default="", help="only the tests that match")
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="for the stand-in: tiny sizes, PyTorch on the CPU, and no targets",
    )
    args = parser.parse_args()
    if not all((ROOT / package / SUITE).exists() for package in (KERNELS, ALONE)):
        sys.exit("There are no suites here: run this from the archive of pack.sh.")
    os.environ.pop("ZEROSHARD_CUDA", None)
    os.environ.update(
        ZEROSHARD_GPU="1",
        ZEROSHARD_PROGRAMS=str(ROOT / "bin"),
        LD_LIBRARY_PATH=library_path(),
        PYTHONUNBUFFERED="1",
        HF_HUB_OFFLINE="1",
    )
    if not args.rehearse and subprocess.call([sys.executable, "-c", GREETING]) != 0:
        sys.exit(1)

    parts = tests(args.run)
    script = [sys.executable, "-m", "bench.gpu.benchmarks"]
    script += ["--rehearse"] if args.rehearse else []
    benchmarks = [Part(name, [*script, name], by) for name, by in BENCHMARKS_BY.items()]
    with args.log.open("w") as log:

        def run(part: Part) -> None:
            part.run()
            print(f"== {part.name}\n{part.output}", end="", file=log, flush=True)
            if part in benchmarks or part.verdict != PASSED:
                telling = [s for s in part.output.splitlines() if not ROUTINE.match(s)]
                print(*(f"    {line}" for line in telling[-40:]), sep="\n")
            sys.stdout.flush()

        # One suite watches the GPU's free memory, which any other process changes.
        run(next(part for part in parts if part.name == ALONE))
        together = [part for part in parts if part.command and part.name != ALONE]
        with ThreadPoolExecutor(len(together)) as threads:
            list(threads.map(run, together))
        for part in benchmarks:
            run(part)

    faults = [
        f"{p.name}: {p.verdict}" for p in parts + benchmarks if p.verdict != PASSED
    ]
    print(f"\nIt took {time.monotonic() - START:.0f} s. All output is in {args.log}.")
    if args.rehearse or args.run:
        print("With --rehearse or --run, this is not the whole check.")
    print("\n".join(faults) or "All that ran has passed.")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
