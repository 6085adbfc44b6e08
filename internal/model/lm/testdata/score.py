"""Read a JSON list of folders and batches, and print the mean loss of each batch."""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional


def load(folder: Path) -> nn.Module:
    """Load a model or an adapter, whose file must hold just the tensors expected."""
    model: nn.Module
    if (folder / "adapter_config.json").exists():
        with warnings.catch_warnings(action="error", category=UserWarning):
            model = peft.AutoPeftModelForCausalLM.from_pretrained(folder)
        stored = load_file(folder / "adapter_model.safetensors")
        state_of: Any = peft.get_peft_model_state_dict
        assert stored.keys() == state_of(model).keys()
        return model
    auto: Any = transformers.AutoModelForCausalLM
    model, faults = auto.from_pretrained(folder, output_loading_info=True)
    assert not any(faults.values()), faults
    return model


def score(folder: str, rows: int, tokens: list[int], labels: list[int]) -> float:
    """Return the mean loss of a batch that is padded on the right."""
    logits = load(Path(folder))(torch.tensor(tokens).view(rows, -1)).logits
    assert logits.dtype == torch.float32
    targets = torch.tensor(labels)
    return functional.cross_entropy(
        logits.flatten(0, 1), targets, ignore_index=-1
    ).item()


losses = [
    score(job["Dir"], *(job["Batch"][key] for key in ("Rows", "Tokens", "Labels")))
    for job in json.load(sys.stdin)
]
print(json.dumps(losses))
