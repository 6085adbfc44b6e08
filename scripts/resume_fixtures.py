"""Write the stopped runs that the tests of --resume continue.

They stand for checkpoints that users have kept, so a run that is there is left alone.
Give a new format's runs new names. Run this from the repository's root.
"""

import json
import random
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

FIXTURES = Path("cmd/zeroshard/testdata/resume")
FINETUNE = (
    "finetune --seq 24 --lr 1e-2 --epochs 2 --ranks 2 --batch 1"
    " --lora-rank 2 --dropout 0.1 --eval-every 2"
)
ADVERSARIAL = (
    "adversarial --epochs 2 --batch 2 --optimizer sgd --lr 0.05"
    " --delta-init previous --alpha 0.03 --early-stop"
)


def write_rows(path: Path) -> None:
    """Write six prompts with completions."""
    words = ["rain", "in", "Spain", "stays", "on", "the", "plain"]
    rows = [
        {"prompt": f"{words[i]}?", "completion": f" {words[i + 1]}"} for i in range(6)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_images(folder: Path) -> None:
    """Write eight pictures of noise, in two classes, as IDX."""
    count, side = 8, 4
    pixels = random.Random(0).randbytes(count * side * side)
    labels = bytes(i % 2 for i in range(count))
    folder.mkdir(exist_ok=True)
    images_header = struct.pack(">4I", 0x803, count, side, side)
    labels_header = struct.pack(">2I", 0x801, count)
    (folder / "train-images-idx3-ubyte").write_bytes(images_header + pixels)
    (folder / "train-labels-idx1-ubyte").write_bytes(labels_header + labels)


def write_run(name: str, flags: str, paths: list[str | Path]) -> None:
    """Take two steps, and keep no more than it takes to resume."""
    if (FIXTURES / name).exists():
        return
    with tempfile.TemporaryDirectory() as out:
        command = ["go", "run", "./cmd/zeroshard", *flags.split(), *paths]
        subprocess.run([*command, "--steps=2", "--resume", "--out", out], check=True)
        shutil.copytree(Path(out, "checkpoint"), FIXTURES / name / "checkpoint")
        shutil.copy(Path(out, "metrics.jsonl"), FIXTURES / name)


def main() -> None:
    """Write the data, and a run of each trainer."""
    FIXTURES.mkdir(parents=True, exist_ok=True)
    rows, images = FIXTURES / "rows.jsonl", FIXTURES / "images"
    write_rows(rows)
    write_images(images)
    write_run("adversarial", ADVERSARIAL, ["--data", images])
    with tempfile.TemporaryDirectory() as model:
        for part in ("lm/testdata/gpt2", "tokenizer/testdata/bytelevel"):
            shutil.copytree(Path("internal/model", part), model, dirs_exist_ok=True)
        paths: list[str | Path] = ["--data", rows, "--eval-data", rows]
        write_run("finetune", FINETUNE, ["--model", model, *paths])


if __name__ == "__main__":
    main()
