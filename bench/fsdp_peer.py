"""PyTorch's side of fsdp.py: FSDP2, over the loopback interface.

It prints the seconds of each of rank 0's steps.
"""

import argparse
import os
import tempfile
import time
from typing import Any

import torch
import transformers
from finetune_peer import NO_DROPOUT, SEQ
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, OffloadPolicy, fully_shard

# Offloaded gradients are clipped on the host, which NCCL cannot reach.
BACKENDS = {"cpu": "gloo", "cuda": "cpu:gloo,cuda:nccl"}


def train(rank: int, store: str, job: argparse.Namespace) -> None:
    """Take steps of full fine-tuning as one rank."""
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // job.ranks))
    device = torch.get_device_module(job.device)
    device.set_device(rank)
    backend = BACKENDS[job.device]
    distributed.init_process_group(backend, store, rank=rank, world_size=job.ranks)
    auto: Any = transformers.AutoModelForCausalLM
    model = auto.from_pretrained(job.model, **NO_DROPOUT)
    model.train()
    mesh = init_device_mesh(job.device, (job.ranks,))
    offloaded = CPUOffloadPolicy(pin_memory=job.device == "cuda")
    policy = offloaded if job.offload else OffloadPolicy()
    for module in [*model.transformer.h, model]:
        fully_shard(module, mesh=mesh, offload_policy=policy)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    seconds = []
    for _ in range(job.steps):
        tokens = torch.randint(model.config.vocab_size, (job.batch, job.seq)).to(
            job.device
        )
        start = time.perf_counter()
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        device.synchronize()
        seconds.append(time.perf_counter() - start)
    if rank == 0:
        print(*seconds, flush=True)
    distributed.destroy_process_group()


def main() -> None:
    """Start the ranks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("ranks", type=int)
    parser.add_argument("steps", type=int)
    parser.add_argument("--batch", type=int, default=1, help="of each rank")
    parser.add_argument("--seq", type=int, default=SEQ)
    parser.add_argument("--device", choices=list(BACKENDS), default="cpu")
    parser.add_argument("--offload", action="store_true", help="keep state on the host")
    job = parser.parse_args()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    os.environ.pop("NCCL_DEBUG", None)  # It would print among the results.
    processes: Any = torch.multiprocessing
    with tempfile.TemporaryDirectory() as folder:
        processes.spawn(train, (f"file://{folder}/store", job), nprocs=job.ranks)


if __name__ == "__main__":
    main()
