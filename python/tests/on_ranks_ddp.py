"""Scripts with DistributedDataParallel, in which only the optimizer differs.

test_ranks.py runs this on every rank.
"""

import copy
import gc

import pytest
import torch
import zeroshard
from launch import RANK, RANKS, start
from torch import distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel
from twins import assert_same_weights, in_engine, loss_of, mlp, ours

both_ways = pytest.mark.parametrize("place", ["plain", "sharded"])
HYPER = {"lr": 0.01, "momentum": 0.9}


@pytest.fixture(autouse=True)
def started():
    start()


def normed():
    torch.manual_seed(RANK)
    return mlp().append(nn.BatchNorm1d(2))


def sgd(model, place):
    if place == "stock":
        return torch.optim.SGD(model.parameters(), **HYPER)
    return ours(model, place, "SGD", **HYPER)


def train(ddp, *optimizers, unsynced=1):
    for step in range(3):
        ddp.zero_grad()
        for _ in range(unsynced):
            with ddp.no_sync():
                loss_of(ddp, 9 + RANK).backward()
        loss_of(ddp, step * RANKS + RANK).backward()
        nn.utils.clip_grad_norm_(ddp.parameters(), 0.5)
        for optimizer in optimizers:
            optimizer.step()


@both_ways
@pytest.mark.parametrize("wraps_first", [False, True])
@pytest.mark.parametrize(
    "option", ["", "gradient_as_bucket_view", "find_unused_parameters", "static_graph"]
)
def test_a_wrapped_model_trains_as_with_pytorchs_optimizer(place, wraps_first, option):
    def run(place):
        model, options = normed(), {option: True} if option else {}
        optimizer = None if wraps_first else sgd(model, place)
        ddp = DistributedDataParallel(model, **options)
        unsynced = 0 if option == "static_graph" else 1 + RANK  # Ranks may differ.
        train(ddp, optimizer or sgd(ddp, place), unsynced=unsynced)
        return ddp

    got = run(place)
    assert_same_weights(got, run("stock"), rtol=1e-4, atol=1e-5)
    assert all(map(in_engine, got.parameters())) == (place == "sharded")
    assert (
        sum(b.buffer().numel() for b in got.reducer._get_zeros_like_grad_buckets()) == 1
    )
    assert_same_weights(copy.deepcopy(got), got)


@both_ways
def test_the_wrapper_averages_what_no_optimizer_of_ours_has(place):
    def run(place):
        ddp = DistributedDataParallel(model := normed())
        first, rest = sgd(model[:2], place), sgd(model[2:], "stock")
        train(ddp, first, rest)
        del first
        gc.collect()
        train(ddp, sgd(model, "stock"))
        return model

    assert_same_weights(run(place), run("stock"), rtol=1e-4, atol=1e-5)


class Branched(nn.Module):
    """Only rank 0 uses its second part."""

    def __init__(self):
        super().__init__()
        self.trunk, self.branch = normed()[:-1], nn.Linear(2, 2)

    def forward(self, x):
        return self.trunk(x) if RANK else self.branch(self.trunk(x))


@both_ways
def test_a_rank_may_give_one_of_two_optimizers_no_gradient(place):
    def run(place):
        ddp = DistributedDataParallel(model := Branched(), find_unused_parameters=True)
        train(ddp, sgd(model.trunk, place), sgd(model.branch, place), unsynced=0)
        return model

    assert_same_weights(run(place), run("stock"), rtol=1e-4, atol=1e-5)


def read_under_no_sync(ddp, optimizer):
    with ddp.no_sync():
        loss_of(ddp).backward()
    ddp.module[0].bias.grad.norm()


def step_under_no_sync(ddp, optimizer):
    with ddp.no_sync():
        loss_of(ddp).backward()
    optimizer.step()


def compress(ddp, optimizer):
    ddp.register_comm_hook(None, allreduce_hook)
    loss_of(ddp)


def join(ddp, optimizer):
    with ddp.join():
        loss_of(ddp)


def train_one_outside(ddp, optimizer):
    optimizer.add_param_group({"params": [own := nn.Parameter(torch.ones(()))]})
    (own * loss_of(ddp)).backward()


def attack_with_an_optimizer_of_ours(ddp, optimizer):
    delta = torch.zeros(8, requires_grad=True)
    (delta.grad,) = torch.autograd.grad(ddp(delta).sum(), delta)
    zeroshard.SGD([delta]).step()


def wrap_alone(ddp, optimizer):
    alone = distributed.new_subgroups(1)[0]
    loss_of(DistributedDataParallel(ddp.module, process_group=alone))


@pytest.mark.parametrize(
    ("script", "remedy"),
    [
        (read_under_no_sync, "use torch.autograd.grad"),
        (step_under_no_sync, "outside no_sync"),
        (compress, "leave it out"),
        (join, "as many batches"),
        (train_one_outside, "wrap it too"),
        (attack_with_an_optimizer_of_ours, "an optimizer of PyTorch's"),
        (wrap_alone, "the same process_group"),
    ],
)
def test_what_would_give_other_weights_is_refused(script, remedy):
    ddp = DistributedDataParallel(mlp())
    with pytest.raises(zeroshard.Error, match=remedy):
        script(ddp, sgd(ddp, "plain"))
