"""Write PyTorch's answers to ops/testdata, for the tests of ops and ops/nn.

Usage: python scripts/ops_fixtures.py
"""

import json
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

TESTDATA = Path(__file__).resolve().parent.parent / "ops" / "testdata"
DTYPES = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
}
LABELS = torch.tensor([2, 0, 6, 2, 5])

Record = dict[str, object]


@dataclass(frozen=True)
class Case:
    """One use of an operator. The Go tests have a case of the same name."""

    name: str
    shapes: list[list[int]]
    forward: Callable[..., Tensor]
    steps: int = 64
    """Inputs are multiples of 1/steps. Few steps make ties likely."""


def cross_entropy(logits: Tensor, reduction: str) -> Tensor:
    """Take the loss in float32, whatever the logits' type."""
    return functional.cross_entropy(logits.float(), LABELS, reduction=reduction)


def kl_divergence(x: Tensor, y: Tensor) -> Tensor:
    """Take each sample's KL(softmax(x) || softmax(y)) in float32."""
    log_p, log_q = x.float().log_softmax(-1), y.float().log_softmax(-1)
    return functional.kl_div(log_q, log_p, reduction="none", log_target=True).sum(-1)


def matmul(x: Tensor, y: Tensor) -> Tensor:
    """Multiply in float32, as the sums of a broadcast gradient would round twice."""
    return x.float() @ y.float()


def padded_attention(*qkv: Tensor) -> Tensor:
    """Attend over [batch, seq, heads, dim], with zeros at the padding."""
    real = torch.tensor([[1, 1, 1, 0], [0, 1, 0, 1], [1, 1, 1, 1]]).bool()
    q, k, v = (x.transpose(1, 2) for x in qkv)
    y = functional.scaled_dot_product_attention(q, k, v, real[:, None, None, :])
    return y.transpose(1, 2) * real[:, :, None, None]


CASES = [
    Case("add", [[3, 5], [3, 5]], torch.add),
    Case("sub", [[3, 5], [3, 5]], torch.sub),
    Case("mul", [[3, 5], [3, 5]], torch.mul),
    Case("scale", [[11]], lambda x: x * 0.3),
    Case("shift", [[11]], lambda x: x + 0.375),
    Case("div", [[3, 5], [3, 5]], lambda x, y: x / (y + 3)),
    Case("exp", [[11]], torch.exp),
    Case("log", [[11]], lambda x: (x + 3).log()),
    Case("sqrt", [[11]], lambda x: (x + 3).sqrt()),
    Case("silu", [[11]], functional.silu),
    Case("add, broadcast", [[2, 1, 3, 1], [4, 1, 5]], torch.add),
    Case("mul by a scalar", [[3, 5], []], torch.mul),
    Case("transpose", [[2, 3, 2, 4, 2]], lambda x: x.transpose(3, 1)),
    Case("transpose the last", [[2, 3, 5]], lambda x: x.transpose(-2, -1)),
    Case("slice", [[2, 5, 3]], lambda x: x[:, 0:3]),
    Case("slice the last", [[3, 5]], lambda x: x[:, 1:5]),
    Case("concat", [[2, 2, 3], [2, 1, 3], [2, 4, 3]], lambda *x: torch.cat(x, 1)),
    Case("sum along", [[2, 5, 3]], lambda x: x.float().sum(1)),
    Case("mean along the last", [[2, 3, 5]], lambda x: x.float().mean(-1)),
    Case("max along", [[2, 5, 3]], lambda x: x.max(1).values, steps=2),
    Case("max along the last", [[4, 7]], lambda x: x.max(-1).values, steps=2),
    Case("softmax", [[2, 5, 3]], lambda x: x.float().softmax(1)),
    Case("log-softmax", [[4, 7]], lambda x: x.float().log_softmax(-1)),
    Case("kl divergence", [[4, 7], [4, 7]], kl_divergence),
    Case("matmul", [[2, 1, 3, 4], [3, 4, 2]], matmul),
    Case("matmul by one matrix", [[2, 3, 4], [4, 5]], torch.matmul),
    Case("attention, padded", [[3, 4, 2, 3]] * 3, padded_attention),
    Case("relu", [[37]], torch.relu, steps=2),
    Case("clamp", [[37]], lambda x: x.clamp(-0.5, 1), steps=2),
    Case("maximum", [[37], [37]], torch.maximum, steps=2),
    Case("minimum", [[37], [37]], torch.minimum, steps=2),
    Case(
        "clamp between",
        [[37], [37], [37]],
        lambda x, lo, hi: x.maximum(lo).minimum(hi),
        steps=2,
    ),
    Case("reshape", [[2, 3, 2]], lambda x: x.reshape(-1, 4)),
    Case("flatten", [[2, 3, 2]], lambda x: x.flatten(1)),
    Case("cast", [[11]], lambda x: x.float()),
    Case("sum", [[3, 5]], lambda x: x.float().sum()),
    Case("mean", [[3, 5]], lambda x: x.float().mean()),
    Case("cross-entropy", [[5, 7]], lambda x: cross_entropy(x, "none")),
    Case("cross-entropy mean", [[5, 7]], lambda x: cross_entropy(x, "mean")),
    Case("cross-entropy sum", [[5, 7]], lambda x: cross_entropy(x, "sum")),
    Case("linear", [[3, 5], [4, 5], [4]], functional.linear),
    Case("linear 3-d, no bias", [[2, 3, 5], [4, 5]], functional.linear),
    Case(
        "conv2d",
        [[2, 2, 7, 6], [3, 2, 4, 4], [3]],
        lambda x, w, b: functional.conv2d(x, w, b, stride=2, padding=1),
    ),
    Case("conv2d oblong, no bias", [[1, 2, 4, 5], [2, 2, 1, 3]], functional.conv2d),
    Case(
        "group norm",
        [[2, 6, 3, 2], [6], [6]],
        lambda x, w, b: functional.group_norm(x, 2, w, b),
    ),
    Case("group norm 2-d, not affine", [[3, 8]], lambda x: functional.group_norm(x, 2)),
    Case("max pool", [[2, 2, 5, 4]], lambda x: functional.max_pool2d(x, 2), steps=2),
    Case(
        "max pool overlapping",
        [[1, 2, 6, 5]],
        lambda x: functional.max_pool2d(x, 3, 2, 1),
    ),
    Case("average pool", [[2, 2, 5, 4]], lambda x: functional.avg_pool2d(x, 2)),
    Case(
        "average pool overlapping",
        [[1, 2, 6, 5]],
        lambda x: functional.avg_pool2d(x, 3, 2, 1),
    ),
    Case(
        "global average pool",
        [[2, 3, 3, 2]],
        lambda x: functional.adaptive_avg_pool2d(x, 1),
    ),
]


def array(tensor: Tensor) -> Record:
    """Describe a tensor, with the fewest digits that give its float32 values back."""
    values = tensor.detach().float().flatten().numpy()
    return {"shape": list(tensor.shape), "values": [float(str(v)) for v in values]}


def draw(shape: list[int], steps: int) -> Tensor:
    """Draw values from -2 to 2 that every one of the types holds exactly."""
    return torch.randint(-2 * steps, 2 * steps + 1, shape) / steps


def run_case(case: Case) -> Record:
    """Run an operator forward and backward in each type."""
    torch.manual_seed(0)
    inputs = [draw(shape, case.steps) for shape in case.shapes]
    output_grad = draw(list(case.forward(*inputs).shape), 64)
    answers = {}
    for name, dtype in DTYPES.items():
        leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        output = case.forward(*leaves)
        grads = torch.autograd.grad(output, leaves, output_grad.to(output.dtype))
        answers[name] = {
            "dtype": str(output.dtype).removeprefix("torch."),
            "output": array(output),
            "grads": [array(grad) for grad in grads],
        }
    return {
        "name": case.name,
        "inputs": [array(x) for x in inputs],
        "outputGrad": array(output_grad),
        "answers": answers,
    }


def small_cnn() -> nn.Module:
    """Build the network that the Go test builds, for images of 8 by 8."""
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(1, 4, 4, 2, 1),
            norm1=nn.GroupNorm(2, 4),
            relu1=nn.ReLU(),
            conv2=nn.Conv2d(4, 6, 3, 1, 1, bias=False),
            norm2=nn.GroupNorm(3, 6),
            relu2=nn.ReLU(),
            pool=nn.MaxPool2d(2),
            flatten=nn.Flatten(),
            fc1=nn.Linear(24, 8),
            relu3=nn.ReLU(),
            fc2=nn.Linear(8, 3),
        )
    )


def weights(model: nn.Module) -> list[Record]:
    """List the state_dict, in order."""
    return [{"name": name, **array(w)} for name, w in model.state_dict().items()]


def run_fgsm() -> Record:
    """Take a few whole steps of fast-FGSM training, with clipping and AdamW."""
    eps, alpha, lr, max_norm, batch = 0.1, 0.125, 5e-3, 0.25, 4
    torch.manual_seed(0)
    model = small_cnn()
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
    before, steps = weights(model), []
    for _ in range(5):
        images = torch.randint(0, 65, (batch, 1, 8, 8)) / 64
        labels = torch.randint(0, 3, (batch,))
        start = torch.randint(-6, 7, images.shape) / 64

        delta = start.clone().requires_grad_()
        loss = functional.cross_entropy(model((images + delta).clamp(0, 1)), labels)
        (grad,) = torch.autograd.grad(loss, delta)
        delta = (start + alpha * grad.sign()).clamp(-eps, eps)

        loss = functional.cross_entropy(model((images + delta).clamp(0, 1)), labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        norm = nn.utils.clip_grad_norm_(model.parameters(), max_norm)
        optimizer.step()
        steps.append(
            {
                "images": array(images),
                "labels": labels.tolist(),
                "start": array(start),
                "delta": array(delta),
                "loss": loss.item(),
                "norm": norm.item(),
            }
        )
    return {
        "eps": eps,
        "alpha": alpha,
        "lr": lr,
        "maxNorm": max_norm,
        "before": before,
        "steps": steps,
        "after": weights(model),
    }


def compact(record: Record) -> str:
    """Write a record on one line."""
    return json.dumps(record, separators=(",", ":"))


def main() -> None:
    """Write both fixtures."""
    torch.set_num_threads(1)
    cases = ",\n".join(compact(run_case(case)) for case in CASES)
    (TESTDATA / "operators.json").write_text(f"[\n{cases}\n]\n")
    (TESTDATA / "fgsm.json").write_text(compact(run_fgsm()) + "\n")


if __name__ == "__main__":
    main()
