"""A model under PyTorch's optimizer and a copy of it under ours, treated alike."""

import copy

import pytest
import torch
import zeroshard
from torch import nn
from zeroshard._proxy import Proxy

# Each case runs with the weights in PyTorch and in the engine, in memory and on disk.
PLACES = {
    "plain": (False, None),
    "capped": (False, "320KiB"),
    "sharded": (True, None),
    "sharded-capped": (True, "320KiB"),
}
everywhere = pytest.mark.parametrize("place", PLACES)
RULES = [
    ("AdamW", {"lr": 1e-3, "eps": 1e-4}),
    ("SGD", {"lr": 0.01, "momentum": 0.9}),
    ("SGD", {"lr": 0.01}),
]
EXACT = {"rtol": 0, "atol": 0}


def mlp():
    """Its gradient alone is larger than the cap."""
    return nn.Sequential(
        nn.Linear(8, 300), nn.Tanh(), nn.Linear(300, 300), nn.Tanh(), nn.Linear(300, 2)
    )


def ours(model, place, kind="AdamW", params=None, **options):
    sharded, memory = PLACES[place]
    params = model.parameters() if params is None else params
    optimizer = getattr(zeroshard, kind)(params, memory=memory, **options)
    if sharded:
        zeroshard.shard(model, optimizer)
    return optimizer


def loss_of(model, seed=0):
    first = next(filter(torch.is_floating_point, model.parameters()))
    x = torch.randn(4, 8, generator=torch.Generator().manual_seed(seed))
    return (model(x.to(first.dtype)) - 1).square().sum()


def train(model, optimizer, steps=2, first=0):
    for step in range(first, first + steps):
        optimizer.zero_grad()
        loss_of(model, step).backward()
        optimizer.step()


def assert_same_weights(got, want, **tolerance):
    tolerance = tolerance or {"rtol": 1e-5, "atol": 1e-6}
    torch.testing.assert_close(got.state_dict(), want.state_dict(), **tolerance)


def in_engine(tensor):
    """Tell whether a tensor has no memory of its own."""
    return isinstance(tensor, Proxy) and tensor.source.memory is None


def compare(script, place, kind="SGD", model=mlp, params=None, **hyper):
    """Run a script under both optimizers, and compare the weights and what it returns.

    SGD is the default, since Adam hides a gradient of the wrong size.
    """
    hyper = hyper or {"lr": 0.01, "momentum": 0.9, "weight_decay": 0.1}
    params = params or nn.Module.parameters
    want = model()
    got, start = copy.deepcopy(want), copy.deepcopy(want)
    torch.manual_seed(1)
    expected = script(want, getattr(torch.optim, kind)(params(want), **hyper))
    optimizer = ours(got, place, kind, params(got), **hyper)
    torch.manual_seed(1)
    torch.testing.assert_close(script(got, optimizer), expected, rtol=1e-4, atol=1e-5)
    assert_same_weights(got, want)
    with pytest.raises(AssertionError):
        assert_same_weights(got, start)
    return optimizer
