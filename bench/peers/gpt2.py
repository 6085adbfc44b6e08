"""Fine-tune a model of transformers under one of several optimizers, on random tokens.

Ranks meet on the loopback interface. The first logs each step's loss.
"""

import json
import os
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import Tensor, distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, OffloadPolicy, fully_shard

from . import Job, job

AUTO: Any = transformers.AutoModelForCausalLM
SETTINGS = {
    **dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0),
    "activation_function": "gelu_pytorch_tanh",  # GPT-2's own, in one kernel
}
# Offloaded gradients are clipped on the host, which NCCL cannot reach.
BACKENDS = {"cpu": "gloo", "cuda": "cpu:gloo,cuda:nccl"}
LR = 1e-4

Learn = Callable[[Tensor], None]
"""It takes a step down a loss."""


def stepping(optimizer: torch.optim.Optimizer, clipped: list[Tensor]) -> Learn:
    """Return the usual end of a step."""

    def learn(loss: Tensor) -> None:
        torch.autograd.backward(loss)
        if clipped:
            torch.nn.utils.clip_grad_norm_(clipped, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return learn


def with_pytorch(model: torch.nn.Module, _: Job) -> Learn:
    """Use fused AdamW."""
    params: list[Tensor] = list(model.parameters())
    return stepping(torch.optim.AdamW(params, lr=LR, fused=True), params)


def with_fsdp(model: torch.nn.Module, job: Job) -> Learn:
    """Shard each block. Beside a GPU, keep the state on the host."""
    mesh = init_device_mesh(job["device"], (job["ranks"],))
    policy = CPUOffloadPolicy() if job["device"] == "cuda" else OffloadPolicy()
    for module in [*model.get_submodule("transformer.h").children(), model]:
        fully_shard(module, mesh=mesh, offload_policy=policy)
    return with_pytorch(model, job)


def with_deepspeed(model: torch.nn.Module, job: Job) -> Learn:
    """Use ZeRO-3, with its own CPUAdam."""
    config = {
        "train_micro_batch_size_per_gpu": job["batch"],
        "gradient_clipping": 1.0,
        "zero_optimization": {"stage": 3},
    }
    adam = import_module("deepspeed.ops.adam").DeepSpeedCPUAdam
    engine, *_ = import_module("deepspeed").initialize(
        model=model,
        optimizer=adam(model.parameters(), lr=LR, weight_decay=0.01),
        config=config,
    )

    def learn(loss: Tensor) -> None:
        engine.backward(loss)
        engine.step()

    return learn


def with_zeroshard(model: torch.nn.Module, job: Job) -> Learn:
    """Use our Python package. A model with no weights yet is sharded in 256 MiB."""
    zeroshard, sharded = import_module("zeroshard"), job["optimizer"] == "sharded"
    budget = {"memory": "256MiB", "offload_dir": job["dir"]} if sharded else {}
    optimizer = zeroshard.AdamW(model.parameters(), LR, max_grad_norm=1.0, **budget)
    if sharded:
        weights = Path(hf_hub_download(job["model"], "model.safetensors"))
        zeroshard.shard(model, optimizer, weights=weights)
    return stepping(optimizer, [])


OPTIMIZERS = {
    "pytorch": with_pytorch,
    "fsdp": with_fsdp,
    "deepspeed": with_deepspeed,
    "zeroshard": with_zeroshard,
    "sharded": with_zeroshard,
}


def train(rank: int, job: Job) -> None:
    """Take the job's steps."""
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    if job["optimizer"] == "sharded":
        config = transformers.AutoConfig.from_pretrained(job["model"], **SETTINGS)
        with torch.device("meta"):
            model = AUTO.from_config(config)
    else:
        model = AUTO.from_pretrained(job["model"], **SETTINGS)
    learn = OPTIMIZERS[job["optimizer"]](model.train(), job)
    draws, shape = torch.Generator().manual_seed(rank), (job["batch"], job["seq"])
    with open(os.devnull if rank else job["log"], "w") as log:
        for _ in range(job["steps"]):
            tokens = torch.randint(model.config.vocab_size, shape, generator=draws)
            tokens = tokens.to(job["device"])
            with torch.autocast(job["device"], torch.bfloat16, job["autocast"]):
                loss = model(tokens, labels=tokens, use_cache=False).loss
            learn(loss)
            print(json.dumps({"loss": loss.item()}), file=log, flush=True)


def train_in_group(rank: int, job: Job, store: str) -> None:
    """Train as one of the ranks, with a share of the processors."""
    ranks = job["ranks"]
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // ranks))
    torch.get_device_module(job["device"]).set_device(rank)
    backend = BACKENDS[job["device"]]
    distributed.init_process_group(backend, store, rank=rank, world_size=ranks)
    train(rank, job)
    distributed.destroy_process_group()


def main(job: Job) -> None:
    """Train here, or start the job's ranks."""
    job = {"optimizer": "pytorch", "device": "cpu", "autocast": False, **job}
    if "ranks" not in job:
        return train(0, job)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    os.environ["PYTHONWARNINGS"] = "ignore::FutureWarning"  # DeepSpeed causes many
    processes: Any = torch.multiprocessing
    with tempfile.TemporaryDirectory() as folder:
        processes.spawn(train_in_group, (job, f"file://{folder}/store"), job["ranks"])


if __name__ == "__main__":
    main(job())
