"""zeroshard.save and zeroshard.load."""

import copy
import shutil
import subprocess
from pathlib import Path

import numpy
import pytest
import torch
import zeroshard
from safetensors.torch import load_file
from timm.optim import Lookahead
from torch import nn
from twins import (
    EXACT,
    RULES,
    assert_same_weights,
    everywhere,
    loss_of,
    mlp,
    ours,
    train,
)

HERE = Path(__file__).parent


def normed(width=300):
    return nn.Sequential(
        nn.Linear(8, width), nn.BatchNorm1d(width), nn.Linear(width, width)
    )


def trained(place="plain", make=normed, **options):
    model = make()
    train(model, optimizer := ours(model, place, **options))
    return model, optimizer


@everywhere
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("kind", "hyper"), RULES[:2])
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(
    tmp_path, place, dtype, kind, hyper
):
    want = normed().to(dtype)
    got = copy.deepcopy(want)
    train(want, unbroken := ours(want, "plain", kind, **hyper), 4)
    train(got, optimizer := ours(got, place, kind, **hyper))
    zeroshard.save(tmp_path, got, optimizer, {"step": 2})
    for other in {place, "plain", "sharded-capped"}:
        got = normed().to(dtype)
        optimizer = ours(got, other, kind, **hyper | {"lr": 0.5})
        loss_of(got).backward()  # Loading drops it.
        train(got, optimizer, first=zeroshard.load(tmp_path, got, optimizer)["step"])
        assert_same_weights(got, want, **EXACT)
        states = optimizer.state_dict()["state"], unbroken.state_dict()["state"]
        torch.testing.assert_close(*states, **EXACT)


@everywhere
def test_a_layer_that_is_frozen_for_now_keeps_its_state(tmp_path, place):
    want, unbroken = trained(place)
    want[0].requires_grad_(False)
    train(want, unbroken)
    zeroshard.save(tmp_path, want, unbroken)
    got = normed()
    got[0].requires_grad_(False)
    zeroshard.load(tmp_path, got, optimizer := ours(got, place))
    train(got.requires_grad_(), optimizer)
    train(want.requires_grad_(), unbroken)
    assert_same_weights(got, want, **EXACT)


def test_the_loss_scale_a_scheduler_and_numpys_numbers_are_kept(tmp_path):
    model = mlp()
    optimizer = ours(model, "plain", loss_scale="dynamic")
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: numpy.exp2(-n))
    optimizer.scale(loss_of(model) * torch.inf).backward()
    optimizer.step()
    schedule.step()
    zeroshard.save(tmp_path, model, optimizer, schedule.state_dict())
    optimizer = ours(model, "plain", loss_scale="dynamic")
    assert zeroshard.load(tmp_path, model, optimizer) == schedule.state_dict()
    assert optimizer.param_groups[0]["lr"] == 5e-4
    assert optimizer.scale(torch.tensor(1.0)) == 32768


def test_a_compiled_model_and_a_plain_one_share_checkpoints(tmp_path):
    want, optimizer = trained()
    zeroshard.save(tmp_path, torch.compile(want, backend="eager"), optimizer)
    zeroshard.load(tmp_path, got := normed(), ours(got, "plain"))
    assert_same_weights(got, want, **EXACT)


@everywhere
def test_a_refused_save_leaves_the_gradient_and_the_old_checkpoint(tmp_path, place):
    model, optimizer = trained(place, mlp)
    zeroshard.save(tmp_path, model, optimizer, "old")
    loss_of(model).backward()
    norm = optimizer.compute_grad_norm()
    with pytest.raises(zeroshard.Error, match=r"accumulated.*zero_grad\(\) first"):
        zeroshard.save(tmp_path, model, optimizer)
    assert optimizer.compute_grad_norm() == norm > 0
    model.zero_grad()
    for extra in (numpy.zeros(2), lambda: 0):
        with pytest.raises(TypeError, match="weights_only"):
            zeroshard.save(tmp_path, model, optimizer, extra)
    with pytest.raises(zeroshard.Error, match="not a directory"):
        zeroshard.save(tmp_path / "manifest.json" / "below", model, optimizer)
    assert zeroshard.load(tmp_path, model, optimizer) == "old"


def saving(make=normed, params=nn.Module.parameters, kind="AdamW"):
    def save(folder):
        model = make()
        train(model, optimizer := ours(model, "plain", kind, params(model), lr=0.02))
        zeroshard.save(folder, model, optimizer)

    return save


def spoiling(pattern, change):
    def save(folder):
        saving()(folder)
        (file,) = folder.glob(pattern)
        file.write_bytes(change(file.read_bytes()))

    return save


def newer_record(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zeroshard._record, "_VERSION", 2)
        saving()(folder)


def with_buffer():
    (model := normed()).register_buffer("count", torch.zeros(1))
    return model


def swapped(model):
    weight, bias, gain, *rest = model.parameters()
    return [weight, gain, bias, *rest]  # Every shape still agrees.


def flipped(data):
    at = len(data) * 3 // 4
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def newer(manifest):
    return manifest.replace(b'"version": 1', b'"version": 3')


WRONG = {
    "missing": (lambda folder: None, "manifest.json"),
    "a flipped bit": (spoiling("*.arrow", flipped), "damaged"),
    "cut short": (spoiling("*.arrow", lambda data: data[:-9]), "bytes"),
    "no JSON": (spoiling("*.json", lambda data: data[:-9]), "manifest.json"),
    "newer format": (spoiling("*.json", newer), "version 3"),
    "newer record": (newer_record, "needs a newer zeroshard"),
    "other shapes": (saving(lambda: normed(20)), "has the shape"),
    "more layers": (saving(lambda: normed().append(nn.PReLU())), '"6".*strict=False'),
    "more buffers": (saving(with_buffer), "has 'count'.*strict=False"),
    "another order": (saving(params=swapped), "'1' is '1.weight'.*'0.bias'"),
    "another rule": (saving(kind="SGD"), "lacks AdamW's 'betas'"),
    "more groups": (
        saving(params=lambda model: [{"params": m.parameters()} for m in model]),
        "3 parameter groups",
    ),
}


@pytest.mark.parametrize("place", ["plain", "sharded-capped"])
@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_checkpoint_is_refused_and_nothing_changes(tmp_path, place, fault):
    save, words = WRONG[fault]
    save(tmp_path)
    want = normed()
    got = copy.deepcopy(want)
    train(want, ours(want, "plain"), 3)
    train(got, optimizer := ours(got, place))
    optimizer.zero_grad()
    loss_of(got, 2).backward()
    error = FileNotFoundError if fault == "missing" else zeroshard.Error
    with pytest.raises(error, match=words):
        zeroshard.load(tmp_path, got, optimizer)
    optimizer.step()
    assert_same_weights(got, want, **EXACT)


@everywhere
def test_a_loose_load_allows_a_new_head(tmp_path, place):
    want, optimizer = trained(place)
    zeroshard.save(tmp_path, want, optimizer)
    got = with_buffer().append(head := nn.Linear(300, 2))
    before = copy.deepcopy(head)
    groups = [{"params": got[:3].parameters()}, {"params": head.parameters(), "lr": 2}]
    optimizer = ours(got, place, params=groups, lr=1)
    zeroshard.load(tmp_path, got, optimizer, strict=False)
    assert_same_weights(got[:3], want, **EXACT)
    assert_same_weights(head, before, **EXACT)
    assert [group["lr"] for group in optimizer.param_groups] == [1e-3, 2]
    assert optimizer.state_dict()["state"].keys() == set(range(6))


class Quantised(nn.Linear):
    """It has state that is neither a floating parameter nor a buffer."""

    def __init__(self):
        super().__init__(300, 2)
        self.codes = nn.Parameter(torch.randint(9, (2,)), requires_grad=False)
        self.shift = torch.rand(()).item()

    def forward(self, x):
        return super().forward(x) + self.codes + self.shift

    def get_extra_state(self):
        return {"shift": self.shift}

    def set_extra_state(self, state):
        self.shift = state["shift"]


@everywhere
@pytest.mark.parametrize("other", ["plain", "sharded-capped"])
def test_all_of_a_model_and_of_a_wrapped_optimizer_is_kept(tmp_path, place, other):
    def start(place):
        model = normed().append(Quantised())
        model[0].requires_grad_(False).weight.data = torch.rand(8, 300).t()
        optimizer = ours(model, place, params=model[2].parameters())
        return model, Lookahead(optimizer, k=2)

    want, unbroken = start(place)
    train(want, unbroken, 3)
    zeroshard.save(tmp_path, want, unbroken)
    got, resumed = start(other)
    zeroshard.load(tmp_path, got, resumed)
    for model, optimizer in [(want, unbroken), (got, resumed)]:
        train(model, optimizer, 3)
    assert "lookahead_slow_buff" in resumed.state_dict()["state"][0]
    states = [model.state_dict() for model in (got, want)]
    torch.testing.assert_close(*states, **EXACT)


@pytest.mark.skipif(not shutil.which("go"), reason="it needs Go")
def test_the_command_inspects_and_exports_under_the_models_names(tmp_path):
    def run(*args):
        command = ["go", "run", "./cmd/zeroshard", *args]
        return subprocess.check_output(command, cwd=HERE.parents[1], text=True)

    model, optimizer = trained()
    zeroshard.save(tmp_path, model, optimizer)
    report = run("inspect", tmp_path)
    assert "pytorch, after step 2" in report and "as it was saved" in report
    run("export", tmp_path, "--out", tmp_path)
    exported = load_file(tmp_path / "model.safetensors")
    torch.testing.assert_close(exported, dict(model.named_parameters()), **EXACT)


@everywhere
def test_a_checkpoint_of_version_1_always_loads(place):
    """Never make it again. Its weights were 1, and took one step on gradients of 2."""
    model = nn.Sequential(nn.Linear(2, 1, dtype=torch.bfloat16), nn.BatchNorm1d(1))
    optimizer = ours(model, place)
    extra = zeroshard.load(HERE / "data" / "checkpoint-1", model, optimizer)
    assert extra == {"epoch": 3, "seen": torch.tensor(7)}
    assert (model[1].running_mean, model[1].num_batches_tracked) == (0.25, 5)
    group, state = optimizer.param_groups[0], optimizer.state_dict()["state"][0]
    assert (group["lr"], group["betas"]) == (2**-10, (0.5, 0.75))
    assert (model[0].weight.tolist(), model[1].bias) == ([[1, 1]], 1 - 2**-10)
    assert {kind: values.tolist() for kind, values in state.items()} == {
        "step": 1,
        "exp_avg": [[1, 1]],
        "exp_avg_sq": [[1, 1]],
        "master": [[1 - 2**-10] * 2],
    }
