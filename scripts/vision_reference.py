"""Do with timm and PyTorch what internal/model/vision's tests do.

Usage: python scripts/vision_reference.py NAME DIR

NAME is a model on the hub. DIR has what zeroshard made of it: a run's results in run/,
and attacks.safetensors with the input gradients that its attacks followed. Two files
are added: answers.safetensors, as `answers` describes it, and loaded.safetensors with
the logits of the results.
"""

import argparse
import copy
import json
import math
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

EPS, ALPHA, LR, CLIP, STEPS = 8 / 255, 10 / 255, 1e-4, 1.0, 3

Shape = tuple[int, ...]


class Trial(NamedTuple):
    """The batches that a model is tried on, and its treatment of them."""

    evaluation: Shape
    training: Shape
    classes: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # Gradients for the attacks to follow in place of the model's own, which are then
    # only reported. In a real network the signs that rounding flips compound: by the
    # third step, PyTorch's float32 can be a third away from its own float64.
    attacks: Tensor | None = None


def noise(name: str, shape: Shape) -> Tensor:
    """Return values in [-1, 1) that Go can compute too, and float32 holds exactly."""
    x = torch.arange(math.prod(shape)) + zlib.crc32(name.encode())
    for _ in range(3):
        x = (x ^ x >> 16) % 2**32 * 0x45D9F3B % 2**32
    return ((x >> 8).double() / 2**23 - 1).reshape(shape)


def images(name: str, shape: Shape) -> Tensor:
    """Return patches of colour under fine noise, in multiples of 1/256."""
    n, c, h, w = shape
    coarse = noise(f"{name} patches", (n, c, h // 16 + 1, w // 16 + 1))
    patches = coarse.repeat_interleave(16, 2).repeat_interleave(16, 3)[..., :h, :w]
    return (128 + 96 * patches + 32 * noise(name, shape)).floor() / 256


def measure(model: nn.Module, trial: Trial, dtype: torch.dtype) -> dict[str, Tensor]:
    """Return logits and input gradients in both modes, and what fast FGSM leaves."""
    model = copy.deepcopy(model).to(dtype)
    mean, std = (torch.tensor(v).to(dtype).view(3, 1, 1) for v in trial[3:5])

    def run(x: Tensor) -> tuple[Tensor, Tensor]:
        logits = model((x - mean) / std)
        labels = torch.arange(len(x)) * 37 % trial.classes
        return logits, functional.cross_entropy(logits, labels, reduction="sum")

    def probe(x: Tensor) -> tuple[Tensor, Tensor]:
        logits, loss = run(x.requires_grad_())
        return logits.detach(), torch.autograd.grad(loss, x)[0]

    found = {}
    for mode, shape in ("evaluation", trial.evaluation), ("training", trial.training):
        model.train(mode == "training")
        x = images(mode, shape).to(dtype)
        found[f"{mode} logits"], found[f"{mode} gradient"] = probe(x)

    optimizer = torch.optim.AdamW(model.parameters(), LR)
    losses, norms, gradients = [], [], []
    for step in range(STEPS):
        clean = images(f"step {step}", trial.training).to(dtype)
        delta = EPS * noise(f"delta {step}", trial.training).to(dtype)
        _, gradient = probe((clean + delta).clamp(0, 1))
        if trial.attacks is not None:
            gradients.append(gradient)
            gradient = trial.attacks.view(STEPS, *trial.training)[step].to(dtype)
        delta = (delta + ALPHA * gradient.sign()).clamp(-EPS, EPS)
        loss = run((clean + delta).clamp(0, 1))[1] / len(clean)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        losses.append(loss.detach())
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), CLIP))
        optimizer.step()
    found["losses"], found["norms"] = torch.stack(losses), torch.stack(norms)
    if gradients:
        found["attack gradients"] = torch.stack(gradients)
    for kind in "running_mean", "running_var", "num_batches_tracked":
        buffers = [b for name, b in model.named_buffers() if name.endswith(kind)]
        found[kind] = torch.cat([b.flatten().to(dtype) for b in buffers])
    return {name: values.double().flatten() for name, values in found.items()}


def answers(model: nn.Module, trial: Trial) -> dict[str, Tensor]:
    """Return each quantity as float64 gives it, and as "<quantity> error" how far
    float32 is from that, relatively. One rounding may be lucky, so the error is the
    worst of three ways in which PyTorch computes a convolution."""
    exact = measure(model, trial, torch.float64)
    rounded = [measure(model, trial, torch.float32)]
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        rounded.append(measure(model, trial, torch.float32))
    last = copy.deepcopy(model)
    for weight in last.parameters():
        if weight.dim() == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)
    rounded.append(measure(last, trial, torch.float32))

    found = {}
    for name, values in exact.items():
        errors = [(r[name] - values).norm() / values.norm() for r in rounded]
        found[name] = values.float()
        found[f"{name} error"] = torch.stack(errors).max().float().reshape(1)
    return found


def pretrained(name: str, attacks: Tensor) -> dict[str, Tensor]:
    """Return the answers for a model on the hub."""
    model = timm.create_model(f"hf-hub:{name}", pretrained=True)
    data: Any = model.pretrained_cfg
    shapes = (1, 3, 224, 224), (4, 3, 96, 96)
    return answers(model, Trial(*shapes, 1000, data["mean"], data["std"], attacks))


def exported(folder: Path) -> dict[str, Tensor]:
    """Load a run's results in both of timm's ways, and return their logits."""
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    state = load_file(folder / "model.safetensors")
    bare = timm.create_model(config["architecture"], num_classes=config["num_classes"])
    bare.load_state_dict(state, strict=True)
    whole = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    for name, values in whole.state_dict().items():
        torch.testing.assert_close(values, state[name], rtol=0, atol=0)

    data: Any = whole.pretrained_cfg
    mean, std = (torch.tensor(data[key]).view(3, 1, 1) for key in ("mean", "std"))
    x = images("export", (2, *data["input_size"])).float()
    with torch.no_grad():
        return {"logits": whole((x - mean) / std).flatten()}


def main() -> None:
    """Write the files that the arguments ask for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    torch.set_num_threads(1)  # so that the roundings do not depend on the cores
    attacks = load_file(args.folder / "attacks.safetensors")["attack gradients"]
    save_file(pretrained(args.name, attacks), args.folder / "answers.safetensors")
    save_file(exported(args.folder / "run"), args.folder / "loaded.safetensors")


if __name__ == "__main__":
    main()
