"""Whatever a script does with `loss_scale`, it gets the steps of one without it."""

import copy
import functools
import weakref

import pytest
import torch
import zeroshard
from torch import nn
from torch.utils.checkpoint import checkpoint
from twins import assert_same_weights, everywhere, loss_of, mlp, ours, train
from zeroshard._source import Source


def clip(model, scale):
    scale(loss_of(model)).backward()
    return nn.utils.clip_grad_norm_(model.parameters(), 0.1)


def forget_once(model, scale):
    loss_of(model, 1).backward()
    (scale(loss_of(model)) / 2 + scale(loss_of(model, 3))).backward()
    loss_of(model, 2).backward()


def fail_and_forget(model, scale):
    hidden = model[0](torch.ones(8))
    hidden.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        scale(hidden.sum()).backward()
    loss_of(model).backward()


def assign(model, scale):
    params = list(model.parameters())
    grads = torch.autograd.grad(scale(loss_of(model)), params)
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad
    torch.autograd.backward([scale(loss_of(model, 1))])


def penalise(model, scale):
    scale(loss_of(model)).backward(create_graph=True)
    scale(0.01 * sum(p.grad.square().sum() for p in model.parameters())).backward()


def add_in_a_hook(model, scale):
    def add(param):
        param.grad.add_(torch.ones(2))

    with model[4].bias.register_post_accumulate_grad_hook(add):
        scale(loss_of(model)).backward()


def recompute(model, scale):
    hidden = checkpoint(model[1:4], model[0](torch.ones(8)), use_reentrant=True)
    scale(model[4](hidden).sum()).backward()


@everywhere
@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize(
    "differentiate",
    [clip, forget_once, fail_and_forget, assign, penalise, add_in_a_hook, recompute],
)
def test_the_scale_changes_no_step(place, differentiate):
    got = copy.deepcopy(want := mlp())
    optimizer = ours(got, place, "SGD", lr=0.01, loss_scale="dynamic")
    theirs = torch.optim.SGD(want.parameters(), lr=0.01)
    for _ in range(2):
        seen = differentiate(got, optimizer.scale), differentiate(want, lambda x: x)
        torch.testing.assert_close(*seen, rtol=1e-4, atol=0)
        for own in (optimizer, theirs):
            own.step()
            own.zero_grad()
    assert_same_weights(got, want)


@pytest.mark.parametrize(
    "make", [torch.optim.SGD, functools.partial(zeroshard.SGD, loss_scale=8)]
)
def test_one_optimizers_scale_does_not_reach_anothers_step(make):
    got = copy.deepcopy(want := mlp())
    first = ours(got[:2], "plain", "SGD", lr=0.01, loss_scale=1024)
    second = make(got[2:].parameters(), lr=0.01)
    (first.scale(loss_of(got) / 4) + first.scale(loss_of(got) / 4)).backward()
    (loss_of(got) / 2).backward()
    first.step()
    second.step()
    train(want, torch.optim.SGD(want.parameters(), lr=0.01), 1)
    assert_same_weights(got, want)


def test_a_scaled_loss_cannot_be_joined_with_a_plain_one():
    optimizer = ours(model := mlp(), "plain", loss_scale=1024)
    scaled = optimizer.scale(loss_of(model))
    with pytest.raises(zeroshard.Error, match=r"scale\(\) on the sum"):
        scaled / 2 + loss_of(model)
    with pytest.raises(zeroshard.Error, match=r"scale\(\) on the sum"):
        loss_of(model) * optimizer.scale(torch.ones(()))
    assert f"{scaled:.1f}" == f"{1024 * loss_of(model):.1f}"
    with pytest.raises(zeroshard.Error, match="scaled already"):
        optimizer.scale(scaled)


@everywhere
def test_clipping_keeps_a_gradient_that_float16_cannot_hold(place):
    model = nn.Linear(2, 1, bias=False, dtype=torch.float16)
    nn.init.zeros_(model.weight)
    optimizer = ours(model, place, "SGD", lr=2**20, loss_scale=2**14)
    optimizer.scale(model.weight.float() @ torch.tensor([2**-8, 2**-28])).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 2**-9)
    optimizer.step()
    assert model.weight[0].tolist() == pytest.approx([-(2**11), -(2**-9)], rel=1e-2)


def test_a_state_dict_has_the_dynamic_scale_and_its_count():
    optimizer = ours(model := mlp(), "plain", loss_scale="dynamic")
    for factor in (torch.inf, 1, 1):
        optimizer.zero_grad()
        optimizer.scale(factor * loss_of(model)).backward()
        optimizer.step()
    resumed = ours(mlp(), "sharded", loss_scale="dynamic")
    resumed.load_state_dict(optimizer.state_dict())
    assert resumed.scale(torch.ones(())) == 32768
    assert resumed.state_dict()["loss_scale"]["GoodSteps"] == 2


def test_grad_scaler_holds_one_gradient_at_a_time(monkeypatch):
    optimizer, scaler = ours(model := mlp(), "plain"), torch.amp.GradScaler("cpu")
    scaler.scale(loss_of(model)).backward()
    copies, alive, copy_of = [], [], Source.copy

    def counted(*args):
        alive.append(sum(ref() is not None for ref in copies))
        copies.append(weakref.ref(values := copy_of(*args)))
        return values

    monkeypatch.setattr(Source, "copy", counted)
    scaler.unscale_(optimizer)
    assert alive == [0] * 6
