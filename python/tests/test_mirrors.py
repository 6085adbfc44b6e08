"""Weights that the engine cannot use in place, and so takes through a mirror.

A transposed weight stands in for one on a GPU, which takes the same path.
"""

import copy

import pytest
import torch
import zeroshard
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from twins import EXACT, assert_same_weights, compare, loss_of, mlp, ours, train

unsharded = pytest.mark.parametrize("place", ["plain", "capped"])
BYTES = 300 * 300 * 4  # of the weight that needs a mirror


def staged(trained=False):
    model = mlp()
    model[2].weight.data = model[2].weight.data.t().contiguous().t()
    model[2].requires_grad_(trained)
    return model


class Traffic(TorchDispatchMode):
    """Counts the bytes that are copied down from a tensor, and up to it."""

    def __init__(self, tensor):
        super().__init__()
        self.address, self.down, self.up = tensor.data_ptr(), 0, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.copy_.default:
            up, down = (
                t.nbytes * (type(t) is torch.Tensor and t.data_ptr() == self.address)
                for t in args[:2]
            )
            self.down, self.up = self.down + down, self.up + up
        return func(*args, **kwargs or {})


def traffic_of_a_step(model, optimizer):
    with Traffic(model[2].weight) as traffic:
        train(model, optimizer, 1)
    return traffic.down, traffic.up


@unsharded
def test_a_frozen_weight_has_no_mirror_and_is_not_copied(place):
    optimizer = ours(model := staged(), place)
    assert traffic_of_a_step(model, optimizer) == (0, 0)
    assert id(model[2].weight) not in optimizer._link._mirrors


@unsharded
def test_a_weight_is_copied_only_in_the_steps_that_update_it(place):
    optimizer = ours(model := staged(trained=True), place)
    train(model, optimizer)
    assert traffic_of_a_step(model, optimizer) == (BYTES, BYTES)
    model[2].requires_grad_(False)
    assert traffic_of_a_step(model, optimizer) == (0, 0)
    model[2].requires_grad_(True)
    assert traffic_of_a_step(model, optimizer) == (BYTES, BYTES)


def freeze_by_turns(model, optimizer):
    for turn in range(4):
        model[2].requires_grad_(turn % 2 == 1)
        model[2].weight.data.mul_(0.9)
        train(model, optimizer)
    loss_of(model).backward()
    model[2].requires_grad_(False)  # Its gradient still counts, and so does a zero.
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    optimizer.step()


@unsharded
@pytest.mark.filterwarnings("ignore:grad and param do not obey")
def test_a_weight_is_frozen_and_edited_by_turns(place):
    compare(freeze_by_turns, place, model=staged)


@unsharded
def test_a_stale_mirror_leaves_the_master_alone(place):
    got = copy.deepcopy(want := mlp().bfloat16())
    states, backup = [], got[2].weight.data
    for model in (got, want):
        train(model, optimizer := ours(model, place))
        if model is got:  # Its mirror is now the backup, which keeps its values.
            model[2].weight.data, before = backup.clone(), backup.clone()
        for trained in (True, False, True):
            model[2].weight.requires_grad_(trained)
            train(model, optimizer)
        states.append(copy.deepcopy(optimizer.state_dict()["state"]))
    torch.testing.assert_close(*states, **EXACT)
    assert torch.equal(backup, before)


@pytest.mark.parametrize("place", ["plain", "sharded-capped"])
@pytest.mark.parametrize("other", ["plain", "sharded-capped"])
@pytest.mark.parametrize("trained", [False, True])
def test_a_checkpoint_has_the_frozen_weights(tmp_path, place, other, trained):
    train(want := staged(), unbroken := ours(want, place))
    zeroshard.save(tmp_path, want, unbroken)
    zeroshard.load(tmp_path, got := staged(trained), resumed := ours(got, other))
    assert_same_weights(got, want, **EXACT)
    train(want.requires_grad_(), unbroken)
    train(got.requires_grad_(), resumed)
    assert_same_weights(got, want, **EXACT)


def test_a_model_may_be_wholly_frozen(tmp_path):
    optimizer = ours(want := staged().requires_grad_(False), "plain")
    with Traffic(want[2].weight) as traffic:
        optimizer.step()
    assert (traffic.down, traffic.up) == (0, 0)
    zeroshard.save(tmp_path, want, optimizer)
    zeroshard.load(tmp_path, got := staged(), ours(got, "plain"))
    assert_same_weights(got, want, **EXACT)


@unsharded
def test_a_frozen_average_may_have_a_mirrors_memory(tmp_path, place):
    def swapped():
        model = nn.ModuleList([mlp(), mlp().requires_grad_(False)])
        train(model[0], optimizer := ours(model, place))
        for param, average in zip(*(m.parameters() for m in model), strict=True):
            param.data, average.data = average.data, param.data
        return model, optimizer

    want = copy.deepcopy((saved := swapped())[0])
    zeroshard.save(tmp_path, *saved)
    zeroshard.load(tmp_path, *(loaded := swapped()))
    for got, _ in (saved, loaded):
        assert_same_weights(got, want, **EXACT)


def test_a_frozen_weight_on_the_meta_device_is_refused():
    model = staged()
    model[2].to("meta")
    with pytest.raises(zeroshard.Error, match="meta device"):
        ours(model, "plain").step()
