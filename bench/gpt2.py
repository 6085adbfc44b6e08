"""Full fine-tuning of GPT-2 small with AdamW, on sequences of 256."""

import filecmp
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from .chart import speed_against_memory
from .results import MIB, Note, Result, Row
from .setting import Setting
from .sides import (
    KEEP_MEMORY,
    OPENBLAS,
    Trainer,
    fastest,
    peer,
    run,
    take_turns,
    with_openblas,
)

MODEL, SEQ, TURNS = "openai-community/gpt2", 256, 5
WARM_UP = 2  # steps in which ours learns the order of use, and PyTorch's heap grows
BUDGETS = {512: 1.0, 1536: 0}  # in MiB, with their targets
TARGET_PLAN, TARGET_SCALING, TARGET_MEMORY = 1.15, 1.3, 0.5
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_ess_base_forward_signals": "none",  # or it tells of each turn
}


class Finetune(Trainer):
    """A run of `zeroshard finetune`."""

    def __init__(
        self,
        setting: Setting,
        *flags: object,
        model: object = MODEL,
        seq: int = SEQ,
        turns: int = TURNS,
        launcher: Sequence[object] = (),
    ) -> None:
        self.program, self.out = setting.program("cmd/zeroshard"), setting.path()
        self.flags = ["--model", model, "--seq", seq, *flags]
        command = [*launcher, self.program, "finetune", *self.flags, "--out", self.out]
        command += ["--data", setting.text, "--steps", WARM_UP + turns + 1]
        super().__init__(command, self.out / "metrics.jsonl")

    def summary(self) -> dict[str, Any]:
        """Return what the run says of itself."""
        return dict(json.loads((self.out / "summary.json").read_text()))

    def plan(self) -> dict[str, Any]:
        """Return what `zeroshard plan` says of it."""
        return dict(json.loads(run(self.program, "plan", "--json", *self.flags)))

    def memory(self, name: str, reference: "Finetune") -> Note:
        """Check the peak against the plan, and the weights against another run's."""
        plan, summary = self.plan(), self.summary()
        moved = summary["disk_read_bytes"] + summary["disk_written_bytes"]
        mine, theirs = (side.out / "model.safetensors" for side in (self, reference))
        same = filecmp.cmp(mine, theirs, shallow=False)
        most = min(TARGET_PLAN * self.peak, plan["budget"])
        return Note(
            f"{name}: a peak of {self.peak >> 20} MiB ({plan['host'] >> 20} planned),"
            f" {moved / len(self.logged('step')) / 1e9:.1f} GB of disk traffic a step"
            f"{'' if same else ', other bits'}",
            same and self.peak <= plan["host"] <= most,
        )


def pytorch(
    setting: Setting,
    turns: int = TURNS,
    env: Mapping[str, str] = KEEP_MEMORY,
    **job: object,
) -> Trainer:
    """Return a run of transformers: see peers/gpt2.py."""
    log, steps = setting.path(), WARM_UP + turns + 1
    job = {"model": MODEL, "seq": SEQ, "steps": steps, "log": log, **job}
    return Trainer(peer("gpt2", **job), log, env=env)


def peak_of(setting: Setting, **job: object) -> int:
    """Return the peak of two of a peer's steps, with malloc as it comes."""
    side = pytorch(setting, 1 - WARM_UP, {}, **job)
    side.start()
    side.finish()
    return side.peak


def beside_fastest(
    work: str, ours: Trainer, peers: Mapping[str, Trainer], target: float
) -> Row:
    """Compare with whichever of some peers was fastest."""
    name = fastest(peers)
    return Row(work, ours["seconds"], name, peers[name]["seconds"], target)


def both_blas(
    setting: Setting, batch: int, autocast: bool = False
) -> dict[str, Trainer]:
    """Return PyTorch with each of its libraries for matrix products."""
    return {
        "PyTorch with MKL": pytorch(setting, batch=batch, autocast=autocast),
        OPENBLAS: pytorch(setting, env=with_openblas(), batch=batch, autocast=autocast),
    }


def in_memory(setting: Setting) -> Iterator[Result]:
    """Time batch 4, and two ranks that share it."""
    one = Finetune(setting, "--batch", 4)
    two = Finetune(setting, "--batch", 2, "--ranks", 2)
    peers = both_blas(setting, batch=4)
    take_turns([*peers.values(), one, two], TURNS, WARM_UP)
    yield beside_fastest("GPT-2 step in memory, batch 4", one, peers, 1.25)
    work = "the same on 2 ranks at stage 3"
    yield Row(work, two["seconds"], "our single rank", one["seconds"], 0.9)


def in_budgets(setting: Setting) -> Iterator[Result]:
    """Time batch 8 with no cap and with some, and draw the chart."""
    free, peers = Finetune(setting, "--batch", 8), both_blas(setting, batch=8)
    capped = [Finetune(setting, "--batch", 8, "--memory", f"{n}MiB") for n in BUDGETS]
    take_turns([*peers.values(), free, *capped], TURNS, WARM_UP)
    places = ["memory", *(f"{n} MiB" for n in BUDGETS)]
    sides, points = [free, *capped], []
    for place, side, target in zip(
        places, sides, [1.25, *BUDGETS.values()], strict=True
    ):
        work = f"GPT-2 step in {place}, batch 8"
        yield beside_fastest(work, side, peers, target)
        yield side.memory(work, free)
        points.append((side.peak, 8 * SEQ / median(side["seconds"])))
    peak = peak_of(setting, batch=8)
    yield Note(f"PyTorch at batch 8: a peak of {peak >> 20} MiB")
    series = {"zeroshard": sorted(points)}
    for name, theirs in peers.items():
        series[name] = [(peak, 8 * SEQ / median(theirs["seconds"]))]
    speed_against_memory(series, setting.out / "speed.svg")


def in_bfloat16(setting: Setting) -> Iterator[Result]:
    """Time batch 8 beside autocast, whose products are oneDNN's under either BLAS."""
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        yield Note("bfloat16 is left out: the processor has no products for it")
        return
    wide = Finetune(setting, "--batch", 8)
    narrow = Finetune(setting, "--batch", 8, "--precision", "bfloat16")
    peers = both_blas(setting, batch=8, autocast=True)
    take_turns([*peers.values(), narrow, wide], TURNS, WARM_UP)
    work = "GPT-2 step in bfloat16, batch 8"
    yield beside_fastest(work, narrow, peers, 1.2)
    yield Row(work, narrow["seconds"], "our float32", wide["seconds"], 1.5)


def on_processes(setting: Setting) -> Iterator[Result]:
    """Time 2 processes with one sequence each, ours at stage 3."""
    ours = Finetune(setting, "--batch", 1, launcher=["mpirun", "-np", 2])
    ours.env.update(OPEN_MPI)
    fsdp, deepspeed = (
        pytorch(setting, batch=1, ranks=2, optimizer=name)
        for name in ("fsdp", "deepspeed")
    )
    take_turns([fsdp, ours, deepspeed], TURNS, WARM_UP)
    work = "GPT-2 step on 2 processes, batch 1 each", ours["seconds"]
    yield Row(*work, "FSDP2", fsdp["seconds"], 1.5)
    yield Row(*work, "DeepSpeed ZeRO-3", deepspeed["seconds"], 1.5)
    peak = peak_of(setting, batch=1, ranks=2, optimizer="fsdp")
    yield Note(
        f"a process peaks at {ours.peak >> 20} MiB, and one of FSDP2's at {peak >> 20};"
        f" ours sends {median(ours.logged('sent_bytes')) / MIB:.0f} MiB a step",
        ours.peak <= TARGET_MEMORY * peak,
    )


def ten_times_larger(setting: Setting) -> Iterator[Result]:
    """Train 1.25 billion parameters in 1 GiB. It takes 30 GB of disk."""
    model, sizes = setting.path(), {"n_embd": 1600, "n_head": 25, "n_layer": 38}
    run(*peer("draw", like=MODEL, sizes=sizes, dir=model))
    small = Finetune(setting, "--batch", 8, "--memory", "512MiB", turns=1)
    large = Finetune(setting, "--batch", 8, "--memory", "1GiB", turns=1, model=model)
    take_turns([small, large], 1, WARM_UP)
    small_each, large_each = (
        side["seconds"][0] / side.plan()["parameters"] for side in (small, large)
    )
    yield large.memory("ten times the size, in 1 GiB", large)
    yield Note(
        f"its step takes {large['seconds'][0]:.0f} s: for each parameter,"
        f" {large_each / small_each:.2f} times as long as GPT-2 small's in 512 MiB",
        large_each <= TARGET_SCALING * small_each,
    )
