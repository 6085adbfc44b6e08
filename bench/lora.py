"""LoRA on every linear layer of SmolLM2-135M-Instruct, on chats of mixed lengths."""

import json
import math
import random
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import median

from .results import Note, Result, Row
from .setting import Setting
from .sides import KEEP_MEMORY, Trainer, peer, take_turns, with_openblas

MODEL, RANK = "HuggingFaceTB/SmolLM2-135M-Instruct", 16
LENGTHS = [
    180,
    420,
    80,
    270,
    130,
    370,
    230,
    320,
]  # in tokens, of the chats of each step
TEMPLATE_TOKENS = 31  # that the model's template adds to a question and its reply
WORDS = ["the", "a", "of", "to", "and", "in", "is", "it", "you", "that", "was", "for"]
TURNS, WARM_UP, TARGET = 5, 1, 1.5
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
    """Time ours beside peft's two ways of batching, on each BLAS. The best counts."""
    data, out = write_chats(setting.path().with_suffix(".jsonl")), setting.path()

    def with_peft(batching: str, env: Mapping[str, str], steps: int = STEPS) -> Trainer:
        log = setting.path()
        job = {"model": MODEL, "rank": RANK, "data": data, "batch": len(LENGTHS)}
        command = peer("lora", **job, batching=batching, steps=steps, log=log)
        return Trainer(command, log, env=env)

    flags = ["--model", MODEL, "--lora-rank", RANK, "--data", data, "--out", out]
    flags += ["--in-order", "--epochs", 1]
    program = setting.program("cmd/zeroshard")
    ours = Trainer([program, "finetune", *flags], out / "metrics.jsonl")
    ways = {"alone": "one chat at a time", "padded": "padded"}
    peers = {
        f"peft, {words}, {blas}": with_peft(batching, env)
        for batching, words in ways.items()
        for blas, env in (("OpenBLAS", with_openblas()), ("MKL", KEEP_MEMORY))
    }
    take_turns([ours, *peers.values()], TURNS, WARM_UP)
    best = min(peers.values(), key=lambda side: median(side["seconds"]))
    for name, side in peers.items():
        target = TARGET if side is best else 0
        yield Row(
            "LoRA step on 8 chats", ours["seconds"], name, side["seconds"], target
        )

    lean = with_peft("alone", {}, 2)  # with malloc as it comes
    lean.start()
    lean.finish()
    losses = ours.logged("loss")[0], lean.logged("loss")[0]
    yield Note(
        f"LoRA peaks at {ours.peak >> 20} MiB, and peft with one chat at a time at"
        f" {lean.peak >> 20}; the first losses are {losses[0]:.5f}, {losses[1]:.5f}",
        ours.peak <= lean.peak and math.isclose(*losses, rel_tol=1e-4),
    )
