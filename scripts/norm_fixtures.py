"""Write PyTorch's answers for GroupNorm and BatchNorm to ops/testdata.

Usage: python scripts/norm_fixtures.py
"""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import product

import torch
from ops_fixtures import DTYPES, TESTDATA, Record, array, compact, draw, weights
from torch import Tensor, nn
from torch.nn import functional

GROUPS, MOMENTUM, EPS = 2, 0.25, 1e-3
# Between them, each layout has runs that are shorter and longer than a vector.
SHAPES = {
    "group": [[3, 18], [2, 4, 9], [2, 8, 2, 3]],
    "batch": [[4, 9], [4, 2, 9], [4, 8, 1, 2]],
}
MODES: dict[str, list[dict[str, bool]]] = {
    "group": [{}],
    "batch": [
        {"evaluate": evaluate, "tracked": tracked}
        for evaluate, tracked in product((False, True), repeat=2)
    ],
}


def precisions() -> Iterator[tuple[str, str | None]]:
    """Yield the types of the input and of the parameters, which may be absent."""
    for dtype in DTYPES:
        for params in dict.fromkeys([None, "float32", dtype]):
            yield dtype, params


def answer(
    given: dict[str, Tensor], dtype: str, params: str | None, mode: dict[str, bool]
) -> Record:
    """Run forward and backward: GroupNorm if there is no mode."""
    x = given["x"].to(DTYPES[dtype], copy=True).requires_grad_()
    leaves = [x]
    # PyTorch keeps float32 statistics only if it is given float32 parameters.
    weight, bias = torch.ones_like(given["weight"]), torch.zeros_like(given["bias"])
    if params:
        leaves += [
            given[name].to(DTYPES[params], copy=True).requires_grad_()
            for name in ("weight", "bias")
        ]
        weight, bias = leaves[1].float(), leaves[2].float()
    running = [given[k].clone() for k in ("mean", "variance") if mode.get("tracked")]
    if mode:
        mean, variance = running or (None, None)
        training = not (mode["evaluate"] and running)
        y = functional.batch_norm(
            x, mean, variance, weight, bias, training, MOMENTUM, EPS
        )
    else:
        y = functional.group_norm(x, GROUPS, weight, bias, EPS)
    grads = torch.autograd.grad(y, leaves, given["outputGrad"].to(y.dtype))
    return {
        "dtype": dtype,
        "params": params,
        **mode,
        "output": array(y),
        "grads": [array(grad) for grad in grads],
        "running": [array(statistic) for statistic in running],
    }


def run_operator(kind: str, shape: list[int]) -> Record:
    """Answer every combination on one input."""
    torch.manual_seed(0)
    given = {name: draw(shape, 64) for name in ("x", "outputGrad")}
    given |= {name: draw(shape[1:2], 64) for name in ("weight", "bias", "mean")}
    given["variance"] = draw(shape[1:2], 64).abs() + 0.25
    return {
        **{name: array(value) for name, value in given.items()},
        "answers": [
            answer(given, dtype, params, mode)
            for (dtype, params), mode in product(precisions(), MODES[kind])
        ],
    }


def run_network() -> Record:
    """Train a network with BatchNorms for three steps on whole batches."""
    torch.manual_seed(0)
    model = nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(2, 8, 3, padding=1, bias=False),
            bn1=nn.BatchNorm2d(8),
            relu=nn.ReLU(),
            conv2=nn.Conv2d(8, 3, 1, bias=False),
            bn2=nn.BatchNorm2d(3, affine=False, momentum=0.5),
            conv3=nn.Conv2d(3, 2, 1, bias=False),
            bn3=nn.BatchNorm2d(2, track_running_stats=False, eps=0.1),
        )
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    before, steps = weights(model), []
    for _ in range(3):
        x, output_grad = draw([5, 2, 3, 3], 64), draw([5, 2, 3, 3], 64) / 16
        optimizer.zero_grad()
        torch.autograd.backward(model(x), output_grad / len(x))
        optimizer.step()
        steps.append({"x": array(x), "outputGrad": array(output_grad)})
    after, evaluated = weights(model), array(model.eval()(x))
    return {"before": before, "steps": steps, "after": after, "evaluated": evaluated}


def run_frozen() -> Record:
    """Train one convolution through frozen layers, in float64 for its long sums."""
    torch.manual_seed(0)
    model = nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(8, 4, 1),
            conv2=nn.Conv2d(4, 8, 1).requires_grad_(False),
            norm=nn.GroupNorm(2, 8).requires_grad_(False),
            conv3=nn.Conv2d(8, 16, 1).requires_grad_(False),
        )
    ).double()
    optimizer = torch.optim.SGD(model.parameters(), lr=1, momentum=0.9)
    before, input_grads = weights(model), []
    for _ in range(2):
        x = torch.zeros(32, 8, 126, 64, dtype=torch.float64, requires_grad=True)
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()
        assert x.grad is not None
        input_grads.append(array(x.grad[0, :, 0, 0]))  # every pixel has the same
    return {"before": before, "inputGrads": input_grads, "after": weights(model)}


def main() -> None:
    """Write the fixtures."""
    torch.set_num_threads(1)
    for kind, shapes in SHAPES.items():
        cases = ",\n".join(compact(run_operator(kind, shape)) for shape in shapes)
        (TESTDATA / f"{kind}norm.json").write_text(f"[\n{cases}\n]\n")
    (TESTDATA / "batchnorm_network.json").write_text(compact(run_network()) + "\n")
    (TESTDATA / "groupnorm_frozen.json").write_text(compact(run_frozen()) + "\n")


if __name__ == "__main__":
    main()
