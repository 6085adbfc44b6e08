"""Five epochs of fast FGSM on Fashion-MNIST, as `zeroshard adversarial` trains."""

from collections.abc import Iterator

from .results import Note, Result, Row
from .setting import Setting
from .sides import Trainer, peer, reports, run, take_turns

DATA, EPOCHS, STEPS, STEPS_A_TURN = "/usr/share/datasets/fashion-mnist", 5, 3000, 150
TARGET_CLEAN, TARGET_PGD = 0.83, 0.62


def training(setting: Setting) -> Iterator[Result]:
    """Time steps of 100 images, and score both models in PyTorch."""

    def ours(ranks: int) -> Trainer:
        out = setting.path()
        command = [setting.program("cmd/zeroshard"), "adversarial", "--data", DATA]
        command += ["--epochs", EPOCHS, "--seed", setting.seed, "--out", out]
        command += ["--method", "fgsm", "--recover=false", "--eval-samples", 0]
        command += ["--ranks", ranks, "--batch", 100 // ranks]
        return Trainer(command, out / "metrics.jsonl", STEPS_A_TURN)

    log, two, one = setting.path(), ours(2), ours(1)
    command = peer("smallcnn", data=DATA, epochs=EPOCHS, seed=setting.seed, log=log)
    torch = Trainer(command, log, STEPS_A_TURN)
    take_turns([one, two, torch], turns=STEPS // STEPS_A_TURN - 3, warm_up=1)
    work = "small-cnn FGSM step, on 2 ranks at stage 3", two["seconds"]
    yield Row(*work, "PyTorch", torch["seconds"], 2.5)
    yield Row(*work, "our single rank", one["seconds"], 0.9)

    weights = two.log.with_name("model.safetensors")
    (mine,) = reports(run(*peer("smallcnn", data=DATA, weights=weights)))
    (theirs,) = reports(torch.last_words)
    yield Note(
        f"small-cnn at seed {setting.seed}, clean and under PGD-20:"
        f" {mine['clean']:.1%} and {mine['pgd']:.1%};"
        f" PyTorch {theirs['clean']:.1%} and {theirs['pgd']:.1%}",
        mine["clean"] >= TARGET_CLEAN and mine["pgd"] >= TARGET_PGD,
    )
