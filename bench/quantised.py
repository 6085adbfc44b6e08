"""Frozen weights that stay in their files, NF4 bases, and 8-bit moments."""

import filecmp
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median

from .gpt2 import WARM_UP, Finetune
from .optimizer import GRADIENT, SHAPES, TURNS
from .results import MIB, Note, Result, Row
from .setting import Setting
from .sides import ROOT, peer, run, take_turns

SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LLAMA_3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": False,
}
LEARNERS = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGET_CHECKPOINT, TARGET_SCALING, TARGET_BYTES, TARGET_GAIN = 40 * MIB, 1.5, 6.5, 0.97


def finished(side: Finetune) -> Finetune:
    """Run it by itself."""
    side.start()
    side.finish()
    return side


def checkpoint_bytes(side: Finetune) -> int:
    """Return the size of what it saved."""
    return sum(file.stat().st_size for file in (side.out / "checkpoint").iterdir())


def small_base(setting: Setting) -> Iterator[Result]:
    """Check what LoRA in 384 MiB writes, on a file of 690 MiB."""
    flags = "--lora-rank", 4, "--batch", 1
    free, capped = (
        Finetune(setting, *flags, *cap, model=SMALL, turns=0)
        for cap in ((), ("--memory", "384MiB"))
    )
    capped.command += ["--save-every", "100"]
    adapters = (finished(s).out / "adapter_model.safetensors" for s in (free, capped))
    same = filecmp.cmp(next(adapters), next(adapters), shallow=False)
    plan, swap = capped.plan(), capped.summary()["peak_bytes"]["disk"]
    size = checkpoint_bytes(capped)
    yield Note(
        f"LoRA on 360M in 384 MiB: {swap >> 20} MiB of swap ({plan['disk'] >> 20}"
        f" planned), a checkpoint of {size >> 20} MiB ({plan['checkpoint'] >> 20}"
        f" planned), a peak of {capped.peak >> 20} MiB{'' if same else ', other bits'}",
        same and swap <= plan["disk"] and size <= TARGET_CHECKPOINT,
    )


@contextmanager
def uncached(folder: Path) -> Iterator[None]:
    """Keep files out of the page cache, as a machine with no memory to spare would."""
    done = threading.Event()

    def evict() -> None:
        while not done.wait(0.25):
            for path in folder.glob("*.safetensors"):
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    os.sync()
    threading.Thread(target=evict, daemon=True).start()
    try:
        yield
    finally:
        done.set()


class Reader(Finetune):
    """A run whose turns count the bytes that it reads from any file. It never ends."""

    def figure(self, file: str, name: str) -> int:
        """Return one that Linux keeps of the process."""
        words = Path(f"/proc/{self.process.pid}/{file}").read_text().split()
        return int(words[words.index(f"{name}:") + 1])

    def start(self) -> None:
        self.command += ["--save-every", "100"]  # or it would save within a turn
        super().start()

    def turn(self) -> dict[str, float]:
        before = self.figure("io", "rchar")
        return super().turn() | {"read": self.figure("io", "rchar") - before}

    def finish(self) -> None:
        self.peak = self.figure("status", "VmHWM") << 10
        self.signal("kill")


def large_base(setting: Setting) -> Iterator[Result]:
    """Take LoRA steps of 256 tokens on Llama 3 8B's shapes, in 17 GB of disk."""
    model, turns = setting.path(), 2
    run(*peer("draw", like=SMALL, sizes=LLAMA_3_8B, dir=model))
    flags, after = ("--lora-rank", 16, "--batch", 1), 1 + turns - WARM_UP
    small = Reader(setting, *flags, model=SMALL, turns=after)
    large = {
        " ".join(more): Reader(setting, *flags, *more, model=model, turns=after)
        for more in (["--memory", "1.5GiB"], ["--memory", "7GiB", "--quantize", "nf4"])
    }
    with uncached(model):
        take_turns([*large.values(), small], turns, warm_up=1)
    small_each = median(small["seconds"]) / small.plan()["parameters"]
    for name, side in large.items():
        plan, seconds, read = side.plan(), median(side["seconds"]), max(side["read"])
        scaling = seconds / plan["parameters"] / small_each
        yield Note(
            f"8B with {name}: a step of {seconds:.0f} s ({plan['step_seconds']:.0f}"
            f" planned), for each parameter {scaling:.2f} times that of 360M in memory;"
            f" it reads {read / 1e9:.1f} GB ({plan['disk_read'] / 1e9:.1f} planned) and"
            f" peaks at {side.peak >> 20} MiB ({plan['host'] >> 20} planned)",
            scaling <= TARGET_SCALING
            and side.peak <= plan["host"] <= plan["budget"]
            and ("nf4" not in name or read < MIB),
        )


def update(setting: Setting) -> Iterator[Result]:
    """Time the update of 8-bit moments beside AdamW's."""
    job = {"shapes": SHAPES, "gradient": GRADIENT}
    narrow, wide = (setting.worker("step", **job, quantised=q) for q in (True, False))
    take_turns([narrow, wide], TURNS)
    work = "the update with 8-bit moments, 124M parameters"
    yield Row(work, narrow["update"], "our AdamW", wide["update"], 1)


def learning(setting: Setting) -> Iterator[Result]:
    """Fine-tune with each for 40 steps, and compare the loss on the README."""

    def fall(model: str, optimizer: str, seed: int) -> tuple[float, Finetune]:
        flags = "--batch", 2, "--optimizer", optimizer
        side = Finetune(setting, *flags, model=model, seq=64, turns=40 - WARM_UP - 1)
        side.command += ["--seed", str(seed), "--eval-data", str(ROOT / "README.md")]
        side.command += ["--eval-every", "100", *["--save-every", "100"] * (seed == 0)]
        first, *_, last = finished(side).summary()["evaluations"]
        return first["eval_loss"] - last["eval_loss"], side

    for model in LEARNERS:
        wide = [fall(model, "adamw", seed)[0] for seed in range(3)]
        falls, sides = zip(
            *(fall(model, "adamw8bit", s) for s in range(3)), strict=True
        )
        plan, gain = sides[0].plan(), mean(falls) / mean(wide)
        each = checkpoint_bytes(sides[0]) / plan["parameters"]
        yield Note(
            f"{model}: 8-bit moments gain {gain:.1%} of AdamW's fall of"
            f" {mean(wide):.3f}, with a checkpoint of {each:.2f} bytes a parameter"
            f" ({plan['checkpoint'] / plan['parameters']:.2f} planned)",
            gain >= TARGET_GAIN and each <= TARGET_BYTES,
        )
