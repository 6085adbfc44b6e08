"""Write PyTorch's answers for the operators of a transformer to ops/testdata.

Usage: python scripts/transformer_fixtures.py
"""

from collections.abc import Callable

import torch
from ops_fixtures import LABELS, TESTDATA, Case, compact, run_case
from torch import Tensor
from torch.nn import functional
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

FREQUENCIES = torch.tensor([1, 0.3, 0.01])


def wide(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Compute in float32 and round once, as a fused operator does."""
    return lambda *xs: forward(*(x.float() for x in xs)).to(xs[0].dtype)


def rotary(x: Tensor) -> Tensor:
    """Turn x [batch, seq, heads, dim] as Hugging Face's Llama does."""
    angles = torch.outer(torch.arange(x.shape[1]), FREQUENCIES).repeat(1, 1, 2)
    turned: Tensor
    turned, _ = apply_rotary_pos_emb(x, x, angles.cos(), angles.sin(), 2)
    return turned


def attention(*qkv: Tensor, causal: bool, scale: float | None = None) -> Tensor:
    """Attend with inputs and result laid out as [batch, seq, heads, dim]."""
    q, k, v = (x.transpose(1, 2) for x in qkv)
    return functional.scaled_dot_product_attention(
        q, k, v, is_causal=causal, scale=scale, enable_gqa=True
    ).transpose(1, 2)


def head(x: Tensor, *tiles: Tensor) -> Tensor:
    """Take each sample's loss in float32, from logits in the weight's type."""
    logits = functional.linear(x, torch.cat(tiles))
    return functional.cross_entropy(logits.float(), LABELS, reduction="none")


CASES = [
    Case(
        "layer norm",
        [[2, 2, 11], [11], [11]],
        wide(lambda x, w, b: functional.layer_norm(x, [11], w, b)),
    ),
    Case("layer norm, not affine", [[9]], lambda x: functional.layer_norm(x, [9])),
    Case(
        "rms norm",
        [[2, 2, 11], [11]],
        wide(lambda x, w: functional.rms_norm(x, [11], w, 0.01)),
    ),
    Case("gelu", [[37]], functional.gelu),
    Case("gelu-tanh", [[37]], lambda x: functional.gelu(x, approximate="tanh")),
    Case("swiglu", [[19], [19]], wide(lambda gate, up: functional.silu(gate) * up)),
    Case("rotary", [[2, 3, 2, 6]], wide(rotary)),
    Case(
        "attention",
        [[1, 4, 2, 3]] * 3,
        wide(lambda *qkv: attention(*qkv, causal=False, scale=0.4)),
    ),
    Case(
        "attention grouped, causal",
        [[2, 3, 4, 2], [2, 3, 2, 2], [2, 3, 2, 2]],
        wide(lambda *qkv: attention(*qkv, causal=True)),
    ),
    Case(
        "packed attention",
        [[2, 3, 3, 2, 3]],
        wide(lambda qkv: attention(*qkv.unbind(2), causal=True)),
    ),
    Case("linear cross-entropy", [[5, 4], [3, 4], [3, 4], [1, 4]], head),
]


def main() -> None:
    """Write the fixture."""
    torch.set_num_threads(1)
    cases = ",\n".join(compact(run_case(case)) for case in CASES)
    (TESTDATA / "transformer.json").write_text(f"[\n{cases}\n]\n")


if __name__ == "__main__":
    main()
