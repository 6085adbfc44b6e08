"""Train small-cnn by fast FGSM, or load its weights, and print its accuracies."""

import gzip
from collections import OrderedDict
from pathlib import Path
from typing import TextIO

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from . import Job, job, tell

EPS, ALPHA, BATCH = 0.1, 0.125, 100


def small_cnn() -> nn.Module:
    """Return the default model of `zeroshard adversarial`."""
    layers: dict[str, nn.Module] = {
        "conv1": nn.Conv2d(1, 16, 4, 2, 1),
        "norm1": nn.GroupNorm(4, 16),
        "relu1": nn.ReLU(),
        "conv2": nn.Conv2d(16, 32, 4, 2, 1),
        "norm2": nn.GroupNorm(8, 32),
        "relu2": nn.ReLU(),
        "flatten": nn.Flatten(),
        "fc1": nn.Linear(1568, 100),
        "relu3": nn.ReLU(),
        "fc2": nn.Linear(100, 10),
    }
    model = nn.Sequential(OrderedDict(layers))
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def load(data: Path, split: str) -> tuple[Tensor, Tensor]:
    """Return the images, in [0, 1], and the labels of a split of Fashion-MNIST."""

    def values(name: str, header: int) -> Tensor:
        content = gzip.decompress((data / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content[header:]), dtype=torch.uint8)

    images = values("images-idx3", 16).reshape(-1, 1, 28, 28) / 255
    return images, values("labels-idx1", 8).long()


def attack(model: nn.Module, x: Tensor, y: Tensor, alpha: float, steps: int) -> Tensor:
    """Return x after projected gradient ascent from a random start."""
    lo, hi = (x - EPS).clamp_(min=0), (x + EPS).clamp_(max=1)
    moved = torch.empty_like(x).uniform_(-EPS, EPS).add_(x)
    for _ in range(steps):
        seen = moved.clamp(0, 1).requires_grad_()
        (grad,) = torch.autograd.grad(cross_entropy(model(seen), y), seen)
        moved.add_(grad.sign_(), alpha=alpha).clamp_(lo, hi)
    return moved


def train(model: nn.Module, data: Path, epochs: int, log: TextIO) -> None:
    """Train by fast FGSM with our defaults, and log each step."""
    images, labels = load(data, "train")
    steps = epochs * -(-len(images) // BATCH)
    peak = round(0.4 * steps)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda t: min(t / peak, (steps - t) / (steps - peak))
    )
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(BATCH):  # type: ignore[no-untyped-call]
            x, y = images[batch], labels[batch]
            loss = cross_entropy(model(attack(model, x, y, ALPHA, 1)), y)
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            print(loss.item(), file=log, flush=True)


def score(model: nn.Module, data: Path) -> dict[str, float]:
    """Return the shares of test images that are right clean, and under PGD-20 too."""
    images, labels = load(data, "t10k")
    model.requires_grad_(False)
    clean = robust = 0
    for start in range(0, len(images), BATCH):
        x, y = images[start : start + BATCH], labels[start : start + BATCH]
        right = model(x).argmax(1) == y
        still = model(attack(model, x, y, EPS / 4, 20)).argmax(1) == y
        clean, robust = clean + int(right.sum()), robust + int((right & still).sum())
    return {"clean": clean / len(images), "pgd": robust / len(images)}


def main(job: Job) -> None:
    """Do the job."""
    torch.manual_seed(job.get("seed", 0))
    model, data = small_cnn(), Path(job["data"])
    if "weights" in job:
        model.load_state_dict(load_file(job["weights"]), strict=True)
    else:
        with open(job["log"], "w") as log:
            train(model, data, job["epochs"], log)
    tell(score(model, data))


if __name__ == "__main__":
    main(job())
