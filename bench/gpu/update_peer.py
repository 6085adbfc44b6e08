"""PyTorch's side of the update in benchmarks.py. It answers as ./update does."""

import json
import sys
import time
from collections.abc import Callable

import torch


def main() -> None:
    """Read a job, and time its rounds once for each further line."""
    job = json.loads(input())
    weights = torch.ones(job["elements"], device=job["device"])
    weights.grad, spare = torch.ones_like(weights), torch.ones_like(weights)
    optimizer = torch.optim.AdamW([weights], lr=1e-3, fused=True)

    def seconds(one_round: Callable[[], object]) -> float:
        start = time.perf_counter()
        for _ in range(job["rounds"]):
            one_round()
        torch.get_device_module(job["device"]).synchronize()
        return (time.perf_counter() - start) / int(job["rounds"])

    for _ in sys.stdin:
        updating = seconds(optimizer.step)
        copying = seconds(lambda: spare.copy_(weights))
        print(updating, copying, float(spare[-1]), flush=True)


if __name__ == "__main__":
    main()
