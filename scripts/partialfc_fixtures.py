"""Write PyTorch's dense answers for a margin softmax to ops/testdata.

Usage: python scripts/partialfc_fixtures.py
"""

import math
from collections import OrderedDict

import torch
from ops_fixtures import TESTDATA, Record, compact
from torch import Tensor, nn
from torch.nn import functional

FEATURES, HIDDEN, WIDTH, CLASSES = 3, 6, 4, 5
LR, MOMENTUM, DECAY, MAX_NORM = 0.1, 0.9, 0.01, 5.0
LABELS = [[4, 0, 2, 4], [1, 3, 0], [2], [0, 1, 2, 3, 4, 1]]
MARGINS = [(64, 0.5, 0), (64, 0, 0.4), (16, 0.3, 0.2)]


def losses(cosines: Tensor, labels: Tensor, margin: tuple[float, ...]) -> Tensor:
    """Return each sample's cross-entropy, with a margin on its own class."""
    scale, angle, cosine = margin
    theta = cosines.acos()
    widened = torch.where(
        theta + angle < math.pi,
        (theta + angle).cos(),
        cosines - angle * math.sin(angle),
    )
    own = functional.one_hot(labels, CLASSES).bool()
    logits = scale * torch.where(own, widened - cosine, cosines)
    return functional.cross_entropy(logits, labels, reduction="none")


def flat(x: Tensor | None) -> list[float]:
    """Return values with the digits that float32 can hold."""
    assert x is not None
    return [float(f"{v:.9g}") for v in x.flatten().tolist()]


def run(margin: tuple[float, ...]) -> Record:
    """Take clipped steps on the whole batch and the whole matrix, in float64."""
    torch.manual_seed(4)
    backbone = nn.Sequential(
        OrderedDict(
            fc1=nn.Linear(FEATURES, HIDDEN),
            relu=nn.ReLU(),
            fc2=nn.Linear(HIDDEN, WIDTH),
        )
    ).double()
    inputs = [torch.randn(len(labels), FEATURES).double() for labels in LABELS]
    centres = nn.Parameter(torch.randn(CLASSES, WIDTH).double())
    with torch.no_grad():  # so that the first sample is past half a turn
        centres[4] = (0.02 - backbone(inputs[0][0])).float()
    params = [*backbone.parameters(), centres]
    optimizer = torch.optim.SGD(params, LR, momentum=MOMENTUM, weight_decay=DECAY)
    before = [flat(p) for p in params]
    steps: list[Record] = []
    for x, labels in zip(inputs, LABELS, strict=True):
        cosines = functional.normalize(backbone(x)) @ functional.normalize(centres).T
        assert steps or cosines[0, 4] < -math.cos(0.3)
        each = losses(cosines, torch.tensor(labels), margin)
        optimizer.zero_grad()
        torch.autograd.backward(each.mean())
        grads = [flat(p.grad) for p in params]
        norm = nn.utils.clip_grad_norm_(params, MAX_NORM).item()
        optimizer.step()
        steps.append(
            {
                "inputs": flat(x),
                "labels": labels,
                "losses": flat(each),
                "grads": grads,
                "norm": norm,
                "after": [flat(p) for p in params],
            }
        )
    return {
        "margin": dict(zip(("scale", "angle", "cosine"), margin, strict=True)),
        "lr": LR,
        "momentum": MOMENTUM,
        "decay": DECAY,
        "maxNorm": MAX_NORM,
        "before": before,
        "steps": steps,
    }


def main() -> None:
    """Write a run for each margin."""
    runs = ",\n".join(compact(run(margin)) for margin in MARGINS)
    (TESTDATA / "partialfc.json").write_text(f"[\n{runs}\n]\n")


if __name__ == "__main__":
    main()
