"""A step of timm's ResNet-50, with the channels last and fused AdamW."""

import time

import timm
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from . import Job, Turn, job, serve

CLASSES, SIDE, EPS, ALPHA = 100, 224, 8 / 255, 10 / 255
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def prepare(job: Job) -> Turn:
    """Return a step on a new batch of noise."""
    model = timm.create_model("resnet50", num_classes=CLASSES)
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def loss_of(images: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(model((images - MEAN) / STD), labels)

    def turn() -> dict[str, float]:
        x = torch.rand(job["batch"], SIDE, SIDE, 3).permute(0, 3, 1, 2)
        y = torch.randint(CLASSES, (job["batch"],))
        start = time.perf_counter()
        if job["fgsm"]:
            seen = x.detach().requires_grad_()
            (grad,) = torch.autograd.grad(loss_of(seen, y), seen)
            x = grad.sign_().mul_(ALPHA).clamp_(-EPS, EPS).add_(x).clamp_(0, 1)
        loss = loss_of(x, y)
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return {"seconds": time.perf_counter() - start, "loss": loss.item()}

    return turn


serve(prepare(job()))
