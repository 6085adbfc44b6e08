"""Matrix products in float32, of the shapes in two models' linear layers."""

import math
import sys
from collections.abc import Iterator

from .results import Result, Row
from .setting import Setting
from .sides import OPENBLAS, Worker, peer, take_turns, with_openblas

# Rows, inputs and outputs. ResNet-50's are its 1x1 convolutions.
LAYERS = {
    "GPT-2's shapes at batch 8": [
        (8 * 256, *sizes)
        for sizes in ((768, 2304), (768, 768), (768, 3072), (3072, 768))
    ],
    "ResNet-50's shapes at batch 16": [
        (16 * side * side, *sizes)
        for side, width in ((56, 64), (28, 128), (14, 256), (7, 512))
        for sizes in ((width, 4 * width), (4 * width, width))
    ],
}


def products(setting: Setting) -> Iterator[Result]:
    """Time the three products of each layer: forward, and the two gradients."""
    for name, layers in LAYERS.items():
        ours = setting.worker("gemm", layers=layers)
        torch = Worker(peer("gemm", layers=layers))
        openblas = Worker(peer("gemm", layers=layers), with_openblas())
        fma = setting.limit("fma", 3 * 2 * sum(map(math.prod, layers)))
        take_turns([torch, fma, ours, openblas], turns=21)
        if ours["corners"] != torch["corners"]:
            sys.exit(f"the products differ: {ours['corners']}, {torch['corners']}")
        work = f"GEMM on {name}", ours["seconds"]
        yield Row(*work, "the FMA peak", fma["seconds"], 0.8)
        yield Row(*work, "PyTorch", torch["seconds"], 1.15)
        yield Row(*work, OPENBLAS, openblas["seconds"])
