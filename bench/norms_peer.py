"""PyTorch's side of norms.py, which runs it. It answers as bench/norms does."""

import json
import math
import sys
import time

import torch
from torch import Tensor
from torch.nn.functional import batch_norm, group_norm

FORMATS = [torch.contiguous_format, torch.channels_last]


def main() -> None:
    """Read a job, and time its rounds once for each further line."""
    job = json.loads(input())
    shape, dtype = job["shape"], getattr(torch, job["dtype"])
    like = {"dtype": dtype, "device": job["device"]}

    def fill(pattern: list[float]) -> Tensor:
        n = math.prod(shape)
        values = torch.tensor(pattern, **like).repeat(n // len(pattern) + 1)[:n]
        return values.view(shape).contiguous(memory_format=FORMATS[job["layout"]])

    x, grad = fill(job["input"]).requires_grad_(), fill(job["grad"])
    weight = torch.ones(shape[1], **like, requires_grad=True)
    bias = torch.zeros(shape[1], **like, requires_grad=True)

    def one_round() -> Tensor:
        if job["groups"]:
            y = group_norm(x, job["groups"], weight, bias)
        else:
            y = batch_norm(x, None, None, weight, bias, training=True)
        return torch.autograd.grad(y, [x, weight, bias], grad)[1]

    for _ in sys.stdin:
        start = time.perf_counter()
        for _ in range(job["rounds"]):
            weight_grad = one_round()
        norm = float(weight_grad.float().norm())  # which waits for a GPU
        seconds = (time.perf_counter() - start) / job["rounds"]
        print(seconds, norm, flush=True)


if __name__ == "__main__":
    main()
