"""A normalisation, forward and backward, as bench/worker/norm.go has it."""

import math
import time

import torch
from torch import Tensor
from torch.nn.functional import batch_norm, group_norm

from . import Job, Turn, job, serve


def prepare(job: Job) -> Turn:
    """Return what times some rounds, and gives the norm of the weight's gradient."""
    shape = job["shape"]
    like = {"dtype": getattr(torch, job["dtype"]), "device": job["device"]}
    layout = torch.channels_last if job["last"] else torch.contiguous_format

    def fill(period: int) -> Tensor:
        n, pattern = math.prod(shape), (torch.arange(period).double() ** 2).sin()
        values = pattern.to(**like).repeat(n // period + 1)[:n]
        return values.view(shape).contiguous(memory_format=layout)

    x, grad = fill(10007).requires_grad_(), fill(10009)
    weight = torch.ones(shape[1], **like, requires_grad=True)
    bias = torch.zeros(shape[1], **like, requires_grad=True)

    def one_round() -> Tensor:
        if job["groups"]:
            y = group_norm(x, job["groups"], weight, bias)
        else:
            y = batch_norm(x, None, None, weight, bias, training=True)
        return torch.autograd.grad(y, [x, weight, bias], grad)[1]

    def turn() -> dict[str, float]:
        start = time.perf_counter()
        for _ in range(job["rounds"]):
            weight_grad = one_round()
        norm = float(weight_grad.float().norm())  # which waits for a GPU
        return {"seconds": (time.perf_counter() - start) / job["rounds"], "norm": norm}

    return turn


serve(prepare(job()))
