"""transformers' Trainer, and ours. test_ranks.py runs this on two ranks too."""

import functools
import pickle
import tempfile

import pytest
import torch
import transformers
import zeroshard
from history import Step, assert_same_history, copy_of
from launch import shared
from zeroshard.trainer import Trainer

BOUND, STEPS, BREAK = 0.5, 3, 2
HYPER = {"lr": 1e-4, "weight_decay": 0.1}
both_ways = pytest.mark.parametrize("sharded", [False, True], ids=["plain", "sharded"])


def distilgpt2():
    return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")


def tiny(trained=lambda param: True):
    torch.manual_seed(0)
    sizes = {"vocab_size": 1000, "n_positions": 8, "n_embd": 16, "n_head": 2}
    config = transformers.GPT2Config(**sizes, n_layer=1, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config)
    for param in model.parameters():
        param.requires_grad_(trained(param))
    return model


def rows(count=16):
    """Their numbers of labels differ, so a mean of batches' means would be wrong."""
    tokens = torch.randint(1000, [count, 8], generator=torch.Generator().manual_seed(0))
    return [
        {"input_ids": row, "labels": row.where(torch.arange(8) > i % 5, -100)}
        for i, row in enumerate(tokens)
    ]


def trainer_of(kind, model, folder, optimizer=None, **changes):
    arguments = {
        "max_steps": STEPS,
        "per_device_train_batch_size": 1,
        "gradient_accumulation_steps": 2,
        "learning_rate": HYPER["lr"],
        "weight_decay": HYPER["weight_decay"],
        "max_grad_norm": BOUND,
        "logging_steps": 1,
        "save_strategy": "no",
        "disable_tqdm": True,
        "use_cpu": True,
    }
    return kind(
        model,
        transformers.TrainingArguments(folder, **arguments | changes),
        train_dataset=rows(),
        eval_dataset=rows(3),
        optimizers=(optimizer, None),
    )


class Recorder(transformers.TrainerCallback):
    """Keeps the history of runs of which each resumes the last."""

    def __init__(self, model, stop=None):
        self.history, self.stop = [Step(copy_of(model))], stop

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.stop:
            control.should_save = control.should_training_stop = True

    def on_log(self, args, state, control, logs, model, **_):
        if "loss" in logs:
            self.history.append(Step(copy_of(model), logs["loss"], logs["grad_norm"]))

    def train(self, trainer, **options):
        trainer.add_callback(self)
        trainer.train(**options)
        return self.history


@pytest.fixture
def folder():
    """Unlike tmp_path, it goes at once: a checkpoint takes over a gigabyte."""
    with tempfile.TemporaryDirectory() as own:
        yield shared(own)
        shared(None)  # Rank 0 waits for the others.


@functools.lru_cache(maxsize=1)
def unbroken(make_model):
    """The history of the stock Trainer with torch.optim.AdamW, and DDP on two ranks."""
    model = make_model()
    with tempfile.TemporaryDirectory() as folder:
        history = Recorder(model).train(trainer_of(transformers.Trainer, model, folder))
    assert all(step.norm > BOUND for step in history[1:])
    return history


def with_our_trainer(model, folder, sharded, **changes):
    trainer = trainer_of(Trainer, model, folder, **changes)
    if sharded:
        zeroshard.shard(trainer.model, trainer.create_optimizer())
    return trainer


def with_our_optimizer(model, folder, sharded):
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1]},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    optimizer = zeroshard.AdamW(groups, **HYPER)
    if sharded:
        zeroshard.shard(model, optimizer)
    return trainer_of(transformers.Trainer, model, folder, optimizer)


def broken_and_resumed(make_trainer, make_model, folder, sharded):
    recorder = Recorder(model := make_model(), stop=BREAK)
    assert len(recorder.train(make_trainer(model, folder, sharded))) == 1 + BREAK
    shared(None)  # Rank 0 has saved.
    resumed = make_trainer(make_model(), folder, sharded)
    return recorder.train(resumed, resume_from_checkpoint=True)


@both_ways
def test_our_trainer_accumulates_and_resumes(sharded, folder):
    got = broken_and_resumed(with_our_trainer, distilgpt2, folder, sharded)
    assert_same_history(got, unbroken(distilgpt2))


@both_ways
def test_the_stock_trainer_accumulates_and_resumes(sharded, folder):
    got = broken_and_resumed(with_our_optimizer, tiny, folder, sharded)
    assert_same_history(got, unbroken(tiny))


@both_ways
def test_evaluation_and_the_best_model(sharded, folder):
    changes = {
        "eval_strategy": "steps",
        "save_strategy": "steps",
        "save_steps": 1,
        "save_total_limit": 2,
        "per_device_eval_batch_size": 1,
        "gradient_checkpointing": True,
        "load_best_model_at_end": True,
        "greater_is_better": True,  # So the best is not the last.
        "metric_for_best_model": "loss",
    }
    want = trainer_of(transformers.Trainer, tiny(), f"{folder}/want", **changes)
    want.train()
    got = with_our_trainer(tiny(), f"{folder}/got", sharded, **changes)
    got.train()
    assert got.state.best_global_step == want.state.best_global_step < STEPS
    loss = want.evaluate()["eval_loss"]
    assert got.evaluate()["eval_loss"] == pytest.approx(loss, rel=1e-6)
    got.save_model(f"{folder}/saved")
    shared(None)
    saved = transformers.GPT2LMHeadModel.from_pretrained(f"{folder}/saved")
    torch.testing.assert_close(copy_of(saved), copy_of(want.model), rtol=0, atol=1e-6)


@pytest.mark.parametrize("least_ndim", [1, 2], ids=["all", "an-empty-group"])
def test_our_trainer_resumes_the_stock_one(least_ndim, folder):
    def make(kind):
        return trainer_of(kind, tiny(lambda param: param.ndim >= least_ndim), folder)

    want = Recorder(tiny()).train(make(transformers.Trainer))
    recorder = Recorder(tiny(), stop=BREAK)
    recorder.train(make(transformers.Trainer))
    shared(None)  # Rank 0 has saved.
    got = recorder.train(make(Trainer), resume_from_checkpoint=True)
    assert_same_history(got, want)


def test_the_stock_trainer_refuses_our_checkpoint_by_name(folder):
    Recorder(model := tiny(), stop=BREAK).train(trainer_of(Trainer, model, folder))
    shared(None)
    with pytest.raises(
        zeroshard.Error, match=r"resume with zeroshard\.trainer\.Trainer"
    ):
        trainer_of(transformers.Trainer, tiny(), folder).train(True)
    safe = torch.serialization.get_safe_globals()
    torch.serialization.clear_safe_globals()  # as in a script that knows nothing of us
    try:
        with pytest.raises(pickle.UnpicklingError, match=r"zeroshard\.trainer\.resume"):
            trainer_of(transformers.Trainer, tiny(), folder).train(True)
    finally:
        torch.serialization.add_safe_globals(safe)


def test_our_trainer_scales_the_loss(folder):
    def largest_gradient(**options):
        model, seen = tiny(), []
        model.lm_head.weight.register_hook(lambda grad: seen.append(grad.abs().max()))
        optimizer = zeroshard.SGD(model.parameters(), lr=0.1, **options)
        trainer_of(Trainer, model, folder, optimizer).train()
        return max(seen), copy_of(model)

    (scaled, got), (plain, want) = largest_gradient(loss_scale=256), largest_gradient()
    assert scaled == 256 * plain
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_settings_that_cannot_be_obeyed_are_refused(folder):
    model = tiny()
    with pytest.raises(ValueError, match="no optim='adafactor'"):
        trainer_of(Trainer, model, folder, optim="adafactor").train()
    with pytest.raises(TypeError, match="needs a zeroshard optimizer"):
        trainer_of(Trainer, model, folder, torch.optim.SGD(model.parameters())).train()
    clipping = zeroshard.AdamW(model.parameters(), max_grad_norm=2 * BOUND)
    with pytest.raises(ValueError, match="set it only in the arguments"):
        trainer_of(Trainer, model, folder, clipping).train()
