"""One side of frontend.py: GPT-2 small in transformers, under one of the optimizers.

SIDE BATCH DIR   answers each line of standard input with a step's seconds, its loss,
                 and the peak resident size so far
"""

import resource
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
import zeroshard
from finetune import MODEL
from finetune_peer import NO_DROPOUT, SEQ
from huggingface_hub import hf_hub_download

BUDGET = "256MiB"


def build(side: str, folder: str) -> tuple[Any, torch.optim.Optimizer]:
    """Return the model and its optimizer."""
    auto: Any = transformers.AutoModelForCausalLM
    if side == "sharded":
        with torch.device("meta"):
            config = transformers.AutoConfig.from_pretrained(MODEL, **NO_DROPOUT)
            model = auto.from_config(config)
    else:
        model = auto.from_pretrained(MODEL, **NO_DROPOUT)
    params = model.train().parameters()
    if side == "pytorch":
        return model, torch.optim.AdamW(params, lr=1e-4, fused=True)
    memory = BUDGET if side == "sharded" else None
    optimizer = zeroshard.AdamW(
        params, lr=1e-4, max_grad_norm=1.0, memory=memory, offload_dir=folder
    )
    if side == "sharded":
        weights = Path(hf_hub_download(MODEL, "model.safetensors"))
        zeroshard.shard(model, optimizer, weights=weights)
    return model, optimizer


def main() -> None:
    """Take a step for each line."""
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    side, batch, folder = sys.argv[1:]
    model, optimizer = build(side, folder)
    draws = torch.Generator().manual_seed(0)
    for _ in sys.stdin:
        tokens = torch.randint(
            model.config.vocab_size, (int(batch), SEQ), generator=draws
        )
        start = time.perf_counter()
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        if side == "pytorch":
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        print(seconds, loss.item(), peak, flush=True)


if __name__ == "__main__":
    main()
