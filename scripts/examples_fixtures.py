"""Write what PyTorch makes of the loops in examples/fgm and examples/sam.

Usage: python scripts/examples_fixtures.py
"""

import csv
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from transformers import AutoModel

ROOT = Path(__file__).resolve().parent.parent
MODELS = ROOT / "internal/model/lm/testdata"
TOKENIZER = ROOT / "internal/model/tokenizer/testdata/bytelevel/tokenizer.json"


@contextmanager
def perturbed(params: Iterable[Tensor], radius: float) -> Iterator[None]:
    """Move weights along their gradient, and put them back afterwards."""
    moved = [(p, p.detach().clone(), p.grad) for p in params if p.grad is not None]
    norm = torch.stack([grad.norm() for _, _, grad in moved]).norm()
    for p, _, grad in moved:
        p.data += radius * grad / norm if norm > 0 else 0
    yield
    for p, original, _ in moved:
        p.data.copy_(original)


def fgm(name: str) -> list[list[float]]:
    """Return each step's loss, clean and under attack."""
    model = AutoModel.from_pretrained(MODELS / name).eval()
    head = nn.Linear(model.config.hidden_size, 2)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    params = [*model.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(params, lr=1e-2)
    tokenizer = Tokenizer.from_file(str(TOKENIZER))
    lines = (ROOT / "examples/fgm/reviews.csv").read_text().splitlines()
    rows = list(csv.reader(lines))

    def backward(batch: list[list[str]]) -> float:
        texts = [torch.tensor([tokenizer.encode(text).ids]) for _, text in batch]
        lasts = torch.stack([model(ids).last_hidden_state[0, -1] for ids in texts])
        labels = torch.tensor([int(label) for label, _ in batch])
        loss = functional.cross_entropy(head(lasts), labels)
        torch.autograd.backward(loss)
        return loss.item()

    losses = []
    for first in list(range(0, len(rows), 8)) * 3:
        optimizer.zero_grad()
        clean = backward(rows[first : first + 8])
        with perturbed(model.get_input_embeddings().parameters(), 1.0):
            losses.append([clean, backward(rows[first : first + 8])])
        nn.utils.clip_grad_norm_(params, 1.0)
        optimizer.step()
    return losses


class Network(nn.Module):
    """The network of examples/sam."""

    def __init__(self) -> None:
        """Make its layers."""
        super().__init__()
        self.embedding = nn.Embedding(12, 16)
        self.norm1, self.norm2 = nn.LayerNorm(16), nn.RMSNorm(16, 1e-5)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.up, self.down = nn.Linear(16, 64), nn.Linear(64, 16)
        self.head = nn.Linear(16, 2)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the logits of sequences that are padded with zeros."""
        x = self.embedding(tokens)
        normed = self.norm1(x)
        x = x + self.attention(normed, normed, normed, key_padding_mask=tokens == 0)[0]
        x = x + self.down(functional.gelu(self.up(self.norm2(x))))
        mask = (tokens != 0)[..., None]
        logits: Tensor = self.head((x * mask).sum(1) / mask.sum(1))
        return logits


def sam(testdata: Path) -> None:
    """Write the first weights, the batches with their losses, and the last average."""
    model = Network()
    save_file(model.state_dict(), testdata / "start.safetensors")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9))  # type: ignore[no-untyped-call]
    batches, losses = [], []
    for _ in range(12):
        lengths = torch.randint(1, 10, (8, 1))
        tokens = torch.randint(1, 12, (8, 9)) * (torch.arange(9) < lengths)
        labels = tokens[:, 0].remainder(2)
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(tokens), labels)
        torch.autograd.backward(loss)
        with perturbed(model.parameters(), 0.05):
            optimizer.zero_grad()
            torch.autograd.backward(functional.cross_entropy(model(tokens), labels))
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        average.update_parameters(model)
        batches.append({"tokens": tokens.flatten().tolist(), "labels": labels.tolist()})
        losses.append(loss.item())
    save_file(average.module.state_dict(), testdata / "average.safetensors")
    steps = json.dumps({"batches": batches, "losses": losses}, separators=(",", ":"))
    (testdata / "steps.json").write_text(steps + "\n")


def main() -> None:
    """Write both examples' fixtures."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    sam(ROOT / "examples/sam/testdata")
    losses = json.dumps({name: fgm(name) for name in ("gpt2", "llama")})
    (ROOT / "examples/fgm/testdata/losses.json").write_text(losses + "\n")


if __name__ == "__main__":
    main()
