"""Write package vision's testdata: PyTorch's answers for two narrow, shallow ResNets.

Usage: python scripts/vision_fixtures.py
"""

import math
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from vision_reference import Trial, answers, noise

OUT = Path(__file__).parent.parent / "internal/model/vision" / "testdata"
TRIAL = Trial(
    (1, 3, 32, 45), (3, 3, 33, 34), 5, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
)


def by_formula(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    """Return a tensor of a state_dict, as the tests compute it."""
    values = noise(name, shape)
    if name.endswith("num_batches_tracked"):
        return torch.tensor(0)
    if len(shape) > 1:
        return values * math.sqrt(6 / math.prod(shape[1:]))
    return values / 4 + name.endswith(("weight", "running_var"))


def main() -> None:
    """Write a file for each kind of block."""
    OUT.mkdir(exist_ok=True)
    blocks: dict[str, Any] = {"tiny-basic": BasicBlock, "tiny-bottleneck": Bottleneck}
    for name, block in blocks.items():
        model = ResNet(block, (2, 1, 1, 1), TRIAL.classes, channels=(4, 8, 16, 32))
        state = model.state_dict()
        model.load_state_dict({k: by_formula(k, v.shape) for k, v in state.items()})
        save_file(answers(model, TRIAL), OUT / f"{name}.safetensors")


if __name__ == "__main__":
    main()
