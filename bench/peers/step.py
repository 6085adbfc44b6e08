"""A clipped step of AdamW. With a loss scale, the model is in bfloat16."""

from importlib import import_module

import torch
from torch import nn

from . import Job, Turn, job, seconds, serve


def prepare(job: Job) -> Turn:
    """Return a step, whose gradients are written before its clock starts."""
    masters = [nn.Parameter(torch.full(shape, 0.02)) for shape in job["shapes"]]
    if job.get("deepspeed"):
        optimizer = import_module("deepspeed.ops.adam").DeepSpeedCPUAdam(
            masters, lr=1e-4, weight_decay=0.01
        )
    else:
        optimizer = torch.optim.AdamW(masters, lr=1e-4, fused=True)
    scale = job.get("scale")
    grads = [torch.empty_like(p) for p in masters]
    weights = [p.detach().bfloat16() for p in masters if scale]
    halves = [torch.full_like(w, job["gradient"] * scale) for w in weights]
    figures = {}

    @torch.no_grad()
    def step() -> None:
        if scale:
            torch._foreach_copy_(grads, halves)
            found, inverse = torch.zeros(1), torch.tensor(1 / scale)
            torch._amp_foreach_non_finite_check_and_unscale_(grads, found, inverse)
        figures["norm"] = float(nn.utils.clip_grad_norm_(masters, 1.0, foreach=True))
        figures["update"] = seconds(optimizer.step)
        if scale:
            torch._foreach_copy_(weights, list(masters))
        optimizer.zero_grad()

    def turn() -> dict[str, float]:
        for p, grad in zip(masters, grads, strict=True):
            p.grad = grad.fill_(job["gradient"])
        return {"seconds": seconds(step), **figures}

    return turn


serve(prepare(job()))
