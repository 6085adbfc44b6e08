"""The three products of some linear layers, on matrices of ones."""

import torch

from . import Job, Turn, job, seconds, serve


def prepare(job: Job) -> Turn:
    """Return what takes them all, and sums the last element of each."""
    products = []
    for rows, inputs, outputs in job["layers"]:
        x, w = torch.ones(rows, inputs), torch.ones(outputs, inputs)
        dy = torch.ones(rows, outputs)
        products += [(a, b, a @ b) for a, b in ((x, w.T), (dy, w), (dy.T, x))]

    def turn() -> dict[str, float]:
        took = seconds(lambda: [torch.mm(a, b, out=c) for a, b, c in products])
        return {"seconds": took, "corners": sum(float(c[-1, -1]) for *_, c in products)}

    return turn


serve(prepare(job()))
