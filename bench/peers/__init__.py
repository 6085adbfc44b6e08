"""The peers' sides, each at its best. A module's one argument is its job, in JSON."""

import json
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

Job = Mapping[str, Any]
Turn = Callable[[], Mapping[str, float]]


def job() -> Job:
    """Return what this process was started for."""
    return dict(json.loads(sys.argv[1]))


def seconds(work: Callable[[], object]) -> float:
    """Time a call."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def tell(figures: Mapping[str, float]) -> None:
    """Report a turn or a step."""
    print(json.dumps(figures), flush=True)


def serve(turn: Turn) -> None:
    """Take a turn for each line of standard input, as bench/worker does."""
    for _ in sys.stdin:
        tell(turn())
