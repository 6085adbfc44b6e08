"""Say how transformers continues some prompts, for the tests of export.

Standard input has a JSON list of jobs. Each has the folder of a "Model" or an adapter,
the folder into which it was "Merged", the ids of a "Prompt", and a number of "Tokens".
"""

import json
import sys
from pathlib import Path
from typing import Any

import peft
import torch
import transformers


def load(folder: str) -> torch.nn.Module:
    """Load an adapter with peft, or a model that has just the tensors expected."""
    model: torch.nn.Module
    if Path(folder, "adapter_config.json").exists():
        model = peft.AutoPeftModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32
        )
        return model
    auto: Any = transformers.AutoModelForCausalLM
    model, faults = auto.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(faults.values()), faults
    return model


@torch.no_grad()
def answer(job: dict[str, Any]) -> dict[str, object]:
    """Continue greedily, past any end token, and compare the merged model's logits."""
    model, ids = load(job["Model"]), torch.tensor([job["Prompt"]])
    for _ in range(job["Tokens"]):
        logits = model(ids).logits
        ids = torch.cat([ids, logits[:, -1:].argmax(-1)], 1)
    merged = load(job["Merged"])(ids[:, :-1]).logits
    chosen = logits[0, -job["Tokens"] :].log_softmax(-1).max(-1)
    return {
        "Tokens": chosen.indices.tolist(),
        "LogProbs": chosen.values.tolist(),
        "MergedError": ((merged - logits).abs().max() / logits.abs().max()).item(),
    }


print(json.dumps([answer(job) for job in json.load(sys.stdin)]))
