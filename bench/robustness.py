"""What each method of adversarial training reaches, and whether our scores are true."""

import json
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from .results import Note, Result
from .setting import Setting
from .sides import peer, reports, run
from .smallcnn import DATA

EPOCHS, IMAGES, SEEDS = 2, 1000, 3
METHODS = [
    "--method fgsm --recover=false",
    "--method nfgsm --recover=false",
    "--method nfgsm",
    "--method nfgsm --awp 0.01 --ema 0.99",
    "--method pgd",
    "--method trades",
]


def train(setting: Setting, flags: str) -> Path:
    """Return the folder of a run, which may have reached no robust weights."""
    out = setting.path()
    command = [setting.program("cmd/zeroshard"), "adversarial", "--out", out]
    subprocess.run(list(map(str, command)) + flags.split(), stdout=subprocess.DEVNULL)
    return out


def methods(setting: Setting) -> Iterator[Result]:
    """Train small-cnn by each method on all of Fashion-MNIST."""
    common = f"--data {DATA} --epochs {EPOCHS} --eval-samples {IMAGES}"
    for eps in 0.1, 0.2:
        for method in METHODS:
            runs = []
            for seed in range(SEEDS):
                out = train(setting, f"{common} {method} --eps {eps} --seed {seed}")
                runs.append(json.loads((out / "summary.json").read_text()))
            figures = []
            for name in "clean", "pgd", "robust":
                found = [100 * summary[f"{name}_accuracy"] for summary in runs]
                extremes = f"{min(found):.1f}\N{EN DASH}{max(found):.1f}"
                figures.append(f"{name} {mean(found):.1f} ({extremes})")
            yield Note(
                f"eps {eps}, `{method}`: {', '.join(figures)},"
                f" {mean(summary['train_seconds'] for summary in runs):.0f} s;"
                f" went on with PGD of {[s['stronger_steps'] for s in runs]} steps"
            )


def scores(setting: Setting) -> Iterator[Result]:
    """Score the same images of some models here and with pyautoattack."""
    collapsing = "--method fgsm --recover=false"
    for norm, eps, flags, attack in [
        ("linf", 0.1, "", "apgd"),
        ("linf", 0.3, "", "auto"),
        ("linf", 0.3, collapsing, "auto"),
        ("l2", 2, "", "apgd"),
    ]:
        model = train(setting, f"--norm {norm} --eps {eps} {flags} --eval-samples 0")
        command = [setting.program("cmd/zeroshard"), "evaluate", "--model", model]
        command += ["--data", DATA, "--samples", IMAGES, "--attack", attack]
        start = time.perf_counter()
        printed = run(*command)
        took = time.perf_counter() - start
        ours = float(re.findall(r"robust accuracy +([\d.]+)%", printed)[0])
        job = {"norm": norm, "eps": eps, "images": IMAGES, "square": attack == "auto"}
        theirs = reports(run(*peer("autoattack", data=DATA, model=model, **job)))[-1]
        ratio = theirs["seconds"] / took
        yield Note(
            f"{norm} eps {eps} {flags}, --attack {attack}: {ours:.1f}% in {took:.1f} s;"
            f" pyautoattack {theirs['robust']:.1f}% in {theirs['seconds']:.1f} s;"
            f" a ratio of {ratio:.2f}",
            abs(ours - theirs["robust"]) <= 1 and ratio >= 1.5,
        )
