"""The job of examples/partialfc in plain PyTorch, with everything in memory."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from . import job

FEATURES, PEOPLE = 64, 200
LR, MOMENTUM, DECAY, SCALE, ANGLE = 0.005, 0.9, 5e-4, 64, 0.5


def sample(classes: int, number: int, labels: Tensor) -> Tensor:
    """Return the labels' classes and random others, in ascending order."""
    scores = torch.rand(classes).index_fill_(0, labels, 2)
    number = max(number, len(set(labels.tolist())))
    return scores.topk(number, sorted=False).indices.sort().values


def arcface(embeddings: Tensor, centres: Tensor, places: Tensor) -> Tensor:
    """Return the mean loss."""
    cosines = functional.normalize(embeddings) @ functional.normalize(centres).T
    own = (cosines.gather(1, places[:, None]).acos() + ANGLE).cos()
    logits = SCALE * cosines.scatter(1, places[:, None], own)
    return functional.cross_entropy(logits, places)


def train(classes: int, width: int, rate: float, batch: int, steps: int) -> None:
    """Update the backbone, and only the sampled centres and their momentum."""
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Linear(FEATURES, 256), nn.ReLU(), nn.Linear(256, width))
    dense = torch.optim.SGD(backbone.parameters(), LR, MOMENTUM, weight_decay=DECAY)
    centres = torch.empty(classes, width).normal_(0, 0.01)
    velocity, patterns = torch.zeros(classes, width), torch.randn(PEOPLE, FEATURES)
    for step in range(steps):
        people = torch.randint(PEOPLE, [batch])
        faces = patterns[people] + 0.3 * torch.randn(batch, FEATURES)
        labels = people * classes // PEOPLE
        rows = sample(classes, int(rate * classes), labels)
        taken = centres.index_select(0, rows).requires_grad_()
        loss = arcface(backbone(faces), taken, torch.searchsorted(rows, labels))
        dense.zero_grad()
        torch.autograd.backward(loss)
        dense.step()
        assert taken.grad is not None
        with torch.no_grad():
            moved = velocity.index_select(0, rows).mul_(MOMENTUM)
            moved.add_(taken.grad).add_(taken, alpha=DECAY)
            velocity.index_copy_(0, rows, moved)
            centres.index_copy_(0, rows, taken.sub_(moved, alpha=LR))
        print(f"step {step + 1}: loss {loss.item():.2f}", flush=True)
        del taken, moved


train(**job())
