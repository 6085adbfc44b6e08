"""PyTorch's side of vision.py, at its best: channels-last, with fused AdamW.

It takes the options of bench/vision, and answers its input as that does.
"""

import argparse
import sys
import time

import timm
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

CLASSES, SIDE, EPS, ALPHA = 100, 224, 8 / 255, 10 / 255
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def main() -> None:
    """Answer each line of standard input with a step's seconds and loss."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-batch", type=int, default=1)
    parser.add_argument("-fgsm", action="store_true")
    args = parser.parse_args()
    model = timm.create_model("resnet50", num_classes=CLASSES)
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def loss_of(images: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(model((images - MEAN) / STD), labels)

    for _ in sys.stdin:
        x = torch.rand(args.batch, SIDE, SIDE, 3).permute(0, 3, 1, 2)
        y = torch.randint(CLASSES, (args.batch,))
        start = time.perf_counter()
        if args.fgsm:
            seen = x.detach().requires_grad_()
            (grad,) = torch.autograd.grad(loss_of(seen, y), seen)
            x = grad.sign_().mul_(ALPHA).clamp_(-EPS, EPS).add_(x).clamp_(0, 1)
        loss = loss_of(x, y)
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        print(time.perf_counter() - start, loss.item(), flush=True)


if __name__ == "__main__":
    main()
