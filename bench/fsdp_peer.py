"""PyTorch's side of fsdp.py: FSDP2 on gloo, over the loopback interface.

MODEL RANKS STEPS   print the seconds of each of rank 0's steps
"""

import os
import sys
import tempfile
import time
from typing import Any

import torch
import transformers
from finetune_peer import NO_DROPOUT, SEQ
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def train(rank: int, ranks: int, store: str, name: str, steps: int) -> None:
    """Take steps of full fine-tuning as one rank, with one sample in each."""
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // ranks))
    distributed.init_process_group("gloo", store, rank=rank, world_size=ranks)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, **NO_DROPOUT)
    model.train()
    mesh = init_device_mesh("cpu", (ranks,))
    for module in [*model.transformer.h, model]:
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    seconds = []
    for _ in range(steps):
        tokens = torch.randint(model.config.vocab_size, (1, SEQ))
        start = time.perf_counter()
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    if rank == 0:
        print(*seconds, flush=True)
    distributed.destroy_process_group()


def main() -> None:
    """Start the ranks."""
    match sys.argv[1:]:
        case [name, ranks, steps]:
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            processes: Any = torch.multiprocessing
            with tempfile.TemporaryDirectory() as folder:
                job = (int(ranks), f"file://{folder}/store", name, int(steps))
                processes.spawn(train, job, nprocs=int(ranks))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
