"""Score a small-cnn with pyautoattack, on the images that `evaluate` would take."""

import time
from pathlib import Path

import pyautoattack  # type: ignore[import-not-found,import-untyped,unused-ignore]
from safetensors.torch import load_file

from . import Job, job, tell
from .smallcnn import load, small_cnn


def main(job: Job) -> None:
    """Run the standard version's attacks but for FAB, and perhaps Square."""
    model = small_cnn().eval().requires_grad_(False)
    model.load_state_dict(load_file(Path(job["model"], "model.safetensors")))
    images, labels = load(Path(job["data"]), "t10k")
    every = len(images) // job["images"]
    x, y = images[::every].contiguous(), labels[::every]
    norm = job["norm"].capitalize()
    suite = pyautoattack.AutoAttack(model, norm=norm, eps=job["eps"], seed=0)
    suite.attacks_to_run = ["apgd-ce", "apgd-t"] + ["square"] * job["square"]
    start = time.perf_counter()
    attacked, _ = suite.run_standard_evaluation(x, y)
    took = time.perf_counter() - start
    standing = model(attacked).argmax(1) == y
    tell({"robust": 100 * standing.float().mean().item(), "seconds": took})


main(job())
