"""LoRA on every linear layer of SmolLM2-135M-Instruct, on chats of mixed lengths."""

import json
import math
import random
from collections.abc import Iterator, Mapping
from pathlib import Path

from .results import Note, Result, Row
from .setting import Setting
from .sides import KEEP_MEMORY, Trainer, fastest, peer, take_turns, with_openblas

MODEL, RANK = "HuggingFaceTB/SmolLM2-135M-Instruct", 16
LENGTHS = [180, 420, 80, 270, 130, 370, 230, 320]  # tokens in each step's chats
TEMPLATE_TOKENS = 31  # that the model's template adds to a question and its reply
WORDS = ["the", "a", "of", "to", "and", "in", "is", "it", "you", "that", "was", "for"]
TURNS, WARM_UP, TARGET = 7, 1, 1.5
STEPS = WARM_UP + TURNS + 1


def write_chats(path: Path) -> Path:
    """Write chats whose words are one token each, two thirds of them in the reply."""
    draws = random.Random(0)
    with path.open("w") as file:
        for length in LENGTHS * STEPS:
            words = draws.choices(WORDS, k=length - TEMPLATE_TOKENS)
            cut = len(words) // 3
            turns = {"user": words[:cut], "assistant": words[cut:]}
            messages = [{"role": k, "content": " ".join(v)} for k, v in turns.items()]
            print(json.dumps({"messages": messages}), file=file)
    return path


def chats(setting: Setting) -> Iterator[Result]:
    """Time ours beside peft on each BLAS, and on the faster with padded batches."""
    data = write_chats(setting.path().with_suffix(".jsonl"))

    def finetune(turns: int) -> Trainer:
        out = setting.path()
        command: list[object] = [
            setting.program("cmd/zeroshard"),
            "finetune",
            "--model",
            MODEL,
        ]
        command += ["--lora-rank", RANK, "--data", data, "--in-order", "--out", out]
        return Trainer(
            [*command, "--steps", WARM_UP + turns + 1], out / "metrics.jsonl"
        )

    def with_peft(batching: str, env: Mapping[str, str], turns: int) -> Trainer:
        log, steps = setting.path(), WARM_UP + turns + 1
        job = {"model": MODEL, "rank": RANK, "data": data, "batch": len(LENGTHS)}
        command = peer("lora", **job, batching=batching, steps=steps, log=log)
        return Trainer(command, log, env=env)

    ours, work = finetune(TURNS), "LoRA step on 8 chats"
    blases = {"OpenBLAS": with_openblas(), "MKL": KEEP_MEMORY}
    peers = {blas: with_peft("alone", env, TURNS) for blas, env in blases.items()}
    take_turns([peers["OpenBLAS"], ours, peers["MKL"]], TURNS, WARM_UP)
    best = fastest(peers)
    for blas, side in peers.items():
        name, target = f"peft with {blas}, a chat at a time", TARGET * (blas == best)
        yield Row(work, ours["seconds"], name, side["seconds"], target)

    # There is no room for this one's activations beside the others'.
    again, padded = finetune(2), with_peft("padded", blases[best], 2)
    take_turns([again, padded], 2, WARM_UP)
    name = f"peft with {best}, padded"
    yield Row(work, again["seconds"], name, padded["seconds"], TARGET)

    lean = with_peft("alone", {}, 0)  # with malloc as it comes
    lean.start()
    lean.finish()
    losses = ours.logged("loss")[0], lean.logged("loss")[0]
    yield Note(
        f"LoRA peaks at {ours.peak >> 20} MiB, and peft with one chat at a time at"
        f" {lean.peak >> 20}; the first losses are {losses[0]:.5f}, {losses[1]:.5f}",
        ours.peak <= lean.peak and math.isclose(*losses, rel_tol=1e-4),
    )
