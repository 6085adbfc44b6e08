"""PyTorch's side of finetune.py.

time MODEL BATCH STEPS   print the seconds of each step
peak MODEL BATCH STEPS   print the peak resident size in bytes
generate MODEL DIR       write a random model like it, of ten times the size
draw DIR                 write random weights for the config.json there
"""

import resource
import sys
import time
from typing import Any

import torch
import transformers

SEQ = 256
NO_DROPOUT = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}


def train(name: str, batch: int, steps: int) -> list[float]:
    """Take steps of full fine-tuning, and return the seconds of each."""
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, **NO_DROPOUT)
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    seconds = []
    for _ in range(steps):
        tokens = torch.randint(model.config.vocab_size, (batch, SEQ))
        start = time.perf_counter()
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    return seconds


def generate(name: str, folder: str) -> None:
    """Write GPT-2 XL's width with 38 blocks: 1.25 billion parameters."""
    sizes = {"n_embd": 1600, "n_head": 25, "n_layer": 38}
    config = transformers.AutoConfig.from_pretrained(name, **sizes)
    auto: Any = transformers.AutoModelForCausalLM
    auto.from_config(config).save_pretrained(folder, max_shard_size="2GB")
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)


def draw(folder: str) -> None:
    """Complete a model that has only its configuration."""
    auto: Any = transformers.AutoModelForCausalLM
    config = transformers.AutoConfig.from_pretrained(folder)
    auto.from_config(config).save_pretrained(folder)


def main() -> None:
    """Do what the arguments ask."""
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    match sys.argv[1:]:
        case ["time", name, batch, steps]:
            print(*train(name, int(batch), int(steps)))
        case ["peak", name, batch, steps]:
            train(name, int(batch), int(steps))
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10)
        case ["generate", name, folder]:
            generate(name, folder)
        case ["draw", folder]:
            draw(folder)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
