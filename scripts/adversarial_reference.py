"""Do what `zeroshard adversarial --in-order --optimizer sgd` does, in PyTorch.

Usage: python scripts/adversarial_reference.py DIR

DIR has cases.json, and inputs.safetensors with the images, their labels and their
random draws. For each case this writes the first and last weights there. It prints
JSON: each case's losses and gradient norms.
"""

import json
import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

BATCH, LR, CLIP = 8, 0.05, 0.5


@dataclass
class Case:
    """The flags of a run."""

    model: str
    method: str
    norm: str
    eps: float
    steps: int
    ramp: float
    awp: float
    ema: float


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    """Return a padded convolution with no bias."""
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class Block(nn.Module):
    """A pre-activated block, of a WideResNet or else of a PreActResNet."""

    def __init__(self, inputs: int, outputs: int, stride: int, wide: bool) -> None:
        """Name the shortcut as the family does."""
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), conv(outputs, outputs, 3)
        self.shortcut, self.convShortcut = nn.Sequential(), None
        if inputs != outputs and wide:
            self.convShortcut = conv(inputs, outputs, 1, stride)
        elif inputs != outputs:
            self.shortcut = nn.Sequential(conv(inputs, outputs, 1, stride))

    def forward(self, x: Tensor) -> Tensor:
        """Add the branch to the shortcut."""
        active = self.bn1(x).relu()
        y: Tensor = self.conv2(self.bn2(self.conv1(active)).relu())
        y += self.convShortcut(active) if self.convShortcut else self.shortcut(x)
        return y


def network(name: str, side: int, classes: int) -> nn.Module:
    """Return small-cnn, wrn-16-2 or preactresnet18, for grey images."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    if name == "small-cnn":
        for i, (inputs, outputs) in enumerate([(1, 16), (16, 32)], 1):
            layers[f"conv{i}"] = nn.Conv2d(inputs, outputs, 4, 2, 1)
            layers[f"norm{i}"] = nn.GroupNorm(outputs // 4, outputs)
            layers[f"relu{i}"] = nn.ReLU()
        layers.update(flatten=nn.Flatten(), fc1=nn.Linear(2 * side**2, 100))
        layers.update(relu=nn.ReLU(), fc2=nn.Linear(100, classes))
        return nn.Sequential(layers)
    wide = name == "wrn-16-2"
    widths = [16, 32, 64, 128] if wide else [64, 64, 128, 256, 512]
    layers["conv1"] = conv(1, widths[0], 3)
    for i, width in enumerate(widths[1:], 1):
        first = Block(widths[i - 1], width, min(i, 2), wide)
        stage = nn.Sequential(first, Block(width, width, 1, wide))
        if wide:
            layers[f"block{i}"] = nn.Sequential(OrderedDict(layer=stage))
        else:
            layers[f"layer{i}"] = stage
    layers["bn1" if wide else "bn"] = nn.BatchNorm2d(widths[-1])
    layers.update(relu=nn.ReLU(), pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    layers["fc" if wide else "linear"] = nn.Linear(widths[-1], classes)
    return nn.Sequential(layers)


def divergence(clean: Tensor, attacked: Tensor) -> Tensor:
    """Return the mean of KL(clean ‖ attacked), from logits."""
    return kl_div(attacked.log_softmax(1), clean.softmax(1), reduction="batchmean")


def lengths(x: Tensor) -> Tensor:
    """Return each image's Euclidean norm."""
    return x.square().sum((1, 2, 3), keepdim=True).sqrt()


def attack(model: nn.Module, case: Case, eps: float, data: dict[str, Tensor]) -> Tensor:
    """Return a batch's attacked images."""
    x, y = data["images"], data["labels"].long()
    noise = {"nfgsm": 2, "trades": 0.01}.get(case.method, 1) * eps
    alpha = {"nfgsm": 1, "fgsm": 1.25}.get(case.method, 0.25) * eps
    draw = data["uniform"]
    if case.norm == "l2":
        draw = data["normal"] / lengths(data["normal"]) * data["share"]

    def project(point: Tensor) -> Tensor:
        if case.method == "nfgsm":
            return point.clamp(0, 1)
        if case.norm == "l2":
            return (x + (point - x).renorm(2, 0, eps)).clamp(0, 1)
        return point.clamp(x - eps, x + eps).clamp(0, 1)

    model.train(case.method != "trades")
    clean = model(x).detach() if case.method == "trades" else None
    point = x + noise * draw
    for _ in range(case.steps):
        seen = project(point).requires_grad_()
        logits = model(seen)
        loss = cross_entropy(logits, y) if clean is None else divergence(clean, logits)
        (grad,) = torch.autograd.grad(loss, seen)
        step = grad / lengths(grad) if case.norm == "l2" else grad.sign()
        point = project(point + alpha * step)
    model.train()
    return point


def backward(
    model: nn.Module, case: Case, data: dict[str, Tensor], attacked: Tensor
) -> float:
    """Make the gradient that of the method's loss, which it returns."""
    model.zero_grad()
    if case.method == "trades":
        clean = model(data["images"])
        loss = cross_entropy(clean, data["labels"].long())
        loss = loss + 6 * divergence(clean, model(attacked))
    else:
        loss = cross_entropy(model(attacked), data["labels"].long())
    torch.autograd.backward(loss)
    return loss.item()


@contextmanager
def restoring(tensors: list[Tensor]) -> Iterator[None]:
    """Undo whatever is done to some tensors."""
    before = [tensor.detach().clone() for tensor in tensors]
    yield
    for tensor, old in zip(tensors, before, strict=True):
        tensor.data.copy_(old)


def train(model: nn.Module, case: Case, inputs: dict[str, Tensor]) -> list[list[float]]:
    """Take an epoch's steps, and return their losses and gradient norms."""
    optimizer = torch.optim.SGD(model.parameters(), LR, momentum=0.9)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(case.ema))  # type: ignore[no-untyped-call]
    count, losses, norms = len(inputs["labels"]), [], []
    for start in range(0, count, BATCH):
        data = {name: values[start : start + BATCH] for name, values in inputs.items()}
        share = min((start + BATCH) / (case.ramp * count), 1) if case.ramp else 1
        attacked = attack(model, case, share * case.eps, data)
        moved: list[Tensor] = [w for w in model.parameters() if w.dim() > 1]
        with restoring(moved):
            if case.awp:
                with restoring(list(model.buffers())):
                    backward(model, case, data, attacked)
                for w in moved:
                    assert w.grad is not None
                    size = w.detach().square().sum() / w.grad.square().sum()
                    w.data += case.awp * size.sqrt() * w.grad
            losses.append(backward(model, case, data, attacked))
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), CLIP).item())
        optimizer.step()
        average.update_parameters(model)
    model.load_state_dict(average.module.state_dict())
    return [losses, norms]


def main(folder: Path) -> None:
    """Run every case."""
    inputs, results = load_file(folder / "inputs.safetensors"), {}
    for name, flags in json.loads((folder / "cases.json").read_text()).items():
        torch.manual_seed(0)
        case = Case(**flags)
        classes = int(inputs["labels"].max()) + 1
        model = network(case.model, inputs["images"].shape[-1], classes)
        save_file(model.state_dict(), folder / f"{name}-first.safetensors")
        results[name] = train(model, case, inputs)
        save_file(model.state_dict(), folder / f"{name}-last.safetensors")
    print(json.dumps(results))


main(Path(sys.argv[1]))
