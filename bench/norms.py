"""GroupNorm and BatchNorm with a weight and a bias, forward and backward."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from .results import Result, Row
from .setting import Setting
from .sides import Worker, peer, take_turns

GROUP_SHAPES = [(1024, 512, 14, 14), (1024, 512, 7, 7), (1024, 512)]
# From the first and the last stage of ResNet-50.
BATCH_SHAPES = [(n, *rest) for n in (1, 16) for rest in ((256, 56, 56), (2048, 7, 7))]
DTYPES = "float32", "bfloat16"


@dataclass(frozen=True)
class Setup:
    """Where the two sides compute, and how much."""

    device: str = "cpu"
    peer_device: str = "cpu"
    elements: float = 2e7
    """A turn has as many rounds as make so many."""
    turns: int = 11

    def compare(
        self, setting: Setting, shape: tuple[int, ...], groups: int, target: float
    ) -> Iterator[Row]:
        """Time PyTorch's order of dimensions, beside the faster of its two layouts."""
        kind = f"GroupNorm({groups})" if groups else "BatchNorm"
        rounds = math.ceil(self.elements / math.prod(shape))
        for dtype in DTYPES:
            job = {"shape": shape, "groups": groups, "dtype": dtype, "rounds": rounds}
            ours = setting.worker("norm", device=self.device, **job)
            peers = [
                Worker(peer("norms", device=self.peer_device, last=last, **job))
                for last in {False, len(shape) > 2}
            ]
            take_turns([ours, *peers], self.turns)
            for side in peers:
                if not math.isclose(side["norm"][0], ours["norm"][0], rel_tol=0.02):
                    sys.exit(f"{job}: gradients differ: {side['norm']}, {ours['norm']}")
            best = min((side["seconds"] for side in peers), key=median)
            size = "\N{MULTIPLICATION SIGN}".join(map(str, shape))
            work = f"{kind} on {size}, {dtype}"
            yield Row(work, ours["seconds"], "PyTorch", best, target)


def group_norm(setting: Setting) -> Iterator[Result]:
    """Time GroupNorm(8, 512)."""
    for shape in GROUP_SHAPES:
        yield from Setup().compare(setting, shape, 8, 1.2 if len(shape) > 2 else 5)


def batch_norm(setting: Setting) -> Iterator[Result]:
    """Time BatchNorm in training."""
    for shape in BATCH_SHAPES:
        yield from Setup().compare(setting, shape, 0, 0)
