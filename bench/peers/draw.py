"""Write a model with random weights: like another, but for some settings."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from . import Job, job


def draw(job: Job) -> None:
    """Write its weights a layer at a time, and its configuration and tokenizer."""
    config = transformers.AutoConfig.from_pretrained(job["like"], **job["sizes"])
    auto: Any = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        params = dict(auto.from_config(config).named_parameters())
    config.save_pretrained(folder := Path(job["dir"]))
    transformers.AutoTokenizer.from_pretrained(job["like"]).save_pretrained(folder)

    # Drawing every value would take minutes, so matrices are windows on one draw.
    spare = 1 << 20
    noise = 0.02 * torch.randn(max(p.numel() for p in params.values()) + spare)
    files = {name: f"{i // 16}.safetensors" for i, name in enumerate(params)}

    def values(name: str) -> torch.Tensor:
        like, start = params[name], int(torch.randint(spare, ()))
        if like.dim() == 1:
            return torch.full(like.shape, name.endswith("weight"), dtype=like.dtype)
        window = noise[start : start + like.numel()].view(like.shape)
        return window.to(like.dtype, copy=True)

    for file in set(files.values()):
        save_file({n: values(n) for n in params if files[n] == file}, folder / file)
    index = json.dumps({"metadata": {}, "weight_map": files})
    (folder / "model.safetensors.index.json").write_text(index)


draw(job())
