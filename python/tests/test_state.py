"""state_dict and load_state_dict, which are in PyTorch's form."""

import copy
import io

import pytest
import torch
import zeroshard
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from twins import (
    EXACT,
    RULES,
    assert_same_weights,
    compare,
    everywhere,
    mlp,
    ours,
    train,
)


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@everywhere
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("kind", "hyper"), RULES)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(place, dtype, kind, hyper):
    want = mlp().to(dtype)
    unbroken = ours(want, place, kind, **hyper)
    train(want, unbroken)
    weights, state = through_a_file([want.state_dict(), unbroken.state_dict()])
    train(want, unbroken, first=2)
    for other in {place, "plain", "sharded-capped"}:
        got = mlp().to(dtype)
        optimizer = ours(got, other, kind, lr=0.5)
        got.load_state_dict(weights)
        optimizer.load_state_dict(state)
        train(got, optimizer, first=2)
        assert_same_weights(got, want, **EXACT)
        states = optimizer.state_dict()["state"], unbroken.state_dict()["state"]
        torch.testing.assert_close(*states, **EXACT)


@everywhere
@pytest.mark.parametrize(("kind", "hyper"), RULES)
def test_state_moves_to_and_from_pytorchs_optimizer(place, kind, hyper):
    theirs, want = getattr(torch.optim, kind), mlp()
    got = copy.deepcopy(want)
    train(want, theirs(want.parameters(), **hyper), 6)
    train(got, first := theirs(got.parameters(), **hyper))
    second = ours(got, place, kind, lr=0.5)
    second.load_state_dict(first.state_dict())
    train(got, second, first=2)
    got = copy.deepcopy(got)
    third = theirs(got.parameters(), lr=0.5)
    third.load_state_dict(second.state_dict())
    train(got, third, first=4)
    assert_same_weights(got, want)


@everywhere
def test_a_state_dict_is_a_copy_and_an_empty_one_starts_afresh(place):
    model = mlp()
    optimizer = ours(model, place)
    empty = optimizer.state_dict()
    train(model, optimizer)
    state = optimizer.state_dict()
    kept = copy.deepcopy(state)
    optimizer.load_state_dict(empty)
    train(model, optimizer, 1)
    assert empty["state"] == {} and optimizer.state_dict()["state"][0]["step"] == 1
    torch.testing.assert_close(state["state"], kept["state"], **EXACT)


def test_a_scripts_own_hooks_see_the_state():
    model, seen = mlp(), []
    optimizer = ours(model, "plain")
    train(model, optimizer)

    def first_only(_, saved):
        return saved | {"state": {0: saved["state"][0]}}

    optimizer.register_state_dict_post_hook(lambda _, s: seen.append(len(s["state"])))
    optimizer.register_load_state_dict_pre_hook(first_only)
    optimizer.register_load_state_dict_post_hook(lambda o: o.state_dict())
    optimizer.load_state_dict(optimizer.state_dict())
    assert seen == [6, 1]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda s: s["state"][5].update(exp_avg=torch.ones(3)), r"'5' has the shape"),
        (lambda s: s["state"][5].update(exp_avg=[1.0]), "not a tensor"),
        (lambda s: s["state"][5].update(step=-1), "step -1"),
        (lambda s: s["state"][5].pop("exp_avg"), r"has \['exp_avg_sq'\]"),
        (lambda s: s["param_groups"][0].pop("betas"), "lacks AdamW's 'betas'"),
        (lambda s: s["param_groups"][0].update(amsgrad=True), "no amsgrad"),
        (lambda s: s["param_groups"][0].update(lr=-1), "LR is -1"),
        (lambda s: s["param_groups"][0]["params"].pop(), "match the size"),
    ],
)
def test_wrong_state_is_refused_and_nothing_changes(spoil, words):
    model, other = mlp(), mlp()
    train(model, optimizer := ours(model, "plain"))
    train(other, theirs := torch.optim.AdamW(other.parameters(), lr=0.5), 1)
    before, wrong = optimizer.state_dict(), theirs.state_dict()
    spoil(wrong)
    with pytest.raises(ValueError, match=words):
        optimizer.load_state_dict(wrong)
    after = optimizer.state_dict()
    assert after["param_groups"] == before["param_groups"]
    torch.testing.assert_close(after["state"], before["state"], **EXACT)


@pytest.mark.parametrize(
    "reset",
    [
        lambda optimizer, param: optimizer.state.clear(),
        lambda optimizer, param: optimizer.state.pop(param, None),
        lambda optimizer, param: optimizer.state.__setitem__(param, {}),
        lambda optimizer, param: setattr(optimizer, "state", {}),
    ],
)
def test_a_reset_that_would_not_reach_the_engine_is_refused(reset):
    model = mlp()
    optimizer = ours(model, "plain")
    train(model, optimizer)
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.state[model[0].bias] == {}
    with pytest.raises(zeroshard.Error, match="edit its state_dict"):
        reset(optimizer, model[0].bias)


@everywhere
def test_pytorchs_distributed_state_dict_takes_no_step_of_its_own(place):
    def script(model, optimizer):
        train(model, optimizer)
        state = copy.deepcopy(get_optimizer_state_dict(model, optimizer))
        train(model, optimizer)
        set_optimizer_state_dict(model, optimizer, state)
        train(model, optimizer)

    compare(script, place)
