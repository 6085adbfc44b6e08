"""Fused AdamW on one tensor, and a copy of it, as bench/worker/adam.go has them."""

from collections.abc import Callable

import torch

from . import Job, Turn, job, seconds, serve


def prepare(job: Job) -> Turn:
    """Return what times both, and gives the last weight."""
    weights = torch.ones(job["elements"], device=job["device"])
    weights.grad, spare = torch.ones_like(weights), torch.ones_like(weights)
    optimizer = torch.optim.AdamW([weights], lr=1e-3, fused=True)

    def each(one_round: Callable[[], object]) -> float:
        def rounds() -> None:
            for _ in range(job["rounds"]):
                one_round()
            torch.get_device_module(job["device"]).synchronize()

        return seconds(rounds) / int(job["rounds"])

    return lambda: {
        "update": each(optimizer.step),
        "copy": each(lambda: spare.copy_(weights)),
        "weight": float(spare[-1]),
    }


serve(prepare(job()))
