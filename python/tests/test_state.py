"""state_dict and load_state_dict, which are in PyTorch's form."""

import copy
import io
import pickle
from collections import defaultdict

import pytest
import torch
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
        loads = [(got, weights), (optimizer, state)]
        for target, saved in loads if other == place else reversed(loads):
            target.load_state_dict(saved)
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
def test_an_empty_state_dict_starts_afresh_and_leaves_an_old_one_its_values(place):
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
        (lambda s: s["state"][5].pop("exp_avg"), r"has \['step', 'exp_avg_sq'\]"),
        (lambda s: s["param_groups"][0].pop("betas"), "lacks AdamW's 'betas'"),
        (lambda s: s["param_groups"][0].update(capturable=True), "no capturable"),
        (lambda s: s["param_groups"][0].update(lr=-1), "LR is -1"),
        (lambda s: s["param_groups"][0]["params"].pop(), "match the size"),
    ],
)
def test_wrong_state_is_refused_and_nothing_changes(spoil, words):
    model, other = mlp(), mlp()
    train(model, optimizer := ours(model, "plain"))
    train(other, theirs := torch.optim.AdamW(other.parameters(), lr=0.5), 1)
    before, wrong = copy.deepcopy(optimizer.state_dict()), theirs.state_dict()
    spoil(wrong)
    with pytest.raises(ValueError, match=words):
        optimizer.load_state_dict(wrong)
    after = optimizer.state_dict()
    assert after["param_groups"] == before["param_groups"]
    torch.testing.assert_close(after["state"], before["state"], **EXACT)


def zero_all(optimizer, _):
    for state in optimizer.state.values():
        for values in state.values():
            values.zero_()


def swap(optimizer, model):
    state, (a, b) = optimizer.state, (model[0].bias, model[2].bias)
    state[a], state[b] = state[b], state[a]


def give_and_edit_later(optimizer, model):
    state = optimizer.state[model[2].bias]
    kind = next(kind for kind in state if kind != "step")
    old, new = state[kind], torch.ones(300)
    state[kind] = new
    train(model, optimizer, 1)
    new /= 2
    return old.clone(), new


def move_to_its_device(optimizer, _):
    for state in optimizer.state.values():
        for kind, values in state.items():
            values.data = values.data.to("cpu", copy=True)
            state[kind] = values.cpu()


def edit_the_state_dict(optimizer, _):
    for values in optimizer.state_dict()["state"][0].values():
        values += 1


@everywhere
@pytest.mark.parametrize(("kind", "hyper"), RULES[:2])
@pytest.mark.parametrize(
    "edit",
    [
        lambda optimizer, model: optimizer.state.clear(),
        lambda optimizer, model: optimizer.state.pop(model[0].bias),
        lambda optimizer, model: optimizer.state[model[0].bias].clear(),
        lambda optimizer, model: setattr(optimizer, "state", defaultdict(dict)),
        lambda optimizer, model: optimizer.state[model[0].bias].update(
            step=torch.tensor(0.0)
        ),
        zero_all,
        swap,
        give_and_edit_later,
        move_to_its_device,
        edit_the_state_dict,
    ],
)
def test_state_can_be_used_as_any_other(place, kind, hyper, edit):
    def script(model, optimizer):
        assert not optimizer.state
        train(model, optimizer)
        seen = edit(optimizer, model)
        train(model, optimizer, first=2)
        return seen, optimizer.state_dict()["state"]

    compare(script, place, kind, **hyper)


def test_a_parameter_can_be_pruned_with_its_state():
    def script(model, optimizer):
        train(model, optimizer)
        for layer, name in [(model[4], "weight"), (model[4], "bias")]:
            old, params = getattr(layer, name), optimizer.param_groups[0]["params"]
            setattr(layer, name, new := torch.nn.Parameter(old[:1].clone()))
            params[:] = [new if param is old else param for param in params]
            state = optimizer.state.pop(old)
            optimizer.state[new] = {k: v[:1] if v.ndim else v for k, v in state.items()}
        train(model, optimizer)

    model = copy.deepcopy(want := mlp())
    script(want, torch.optim.AdamW(want.parameters(), eps=1e-4))
    script(model, ours(model, "capped", eps=1e-4))
    assert_same_weights(model, want)


def test_state_that_lacks_a_part_stops_the_step():
    train(model := mlp(), optimizer := ours(model, "plain"))
    optimizer.param_groups[0]["amsgrad"] = True
    with pytest.raises(ValueError, match=r"max_exp_avg_sq.*or none to start afresh"):
        train(model, optimizer)
    optimizer.state.clear()
    train(model, optimizer)


@everywhere
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "twin", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_an_optimizer_can_be_copied_with_its_model(place, dtype, twin):
    train(want := mlp().to(dtype), optimizer := ours(want, place, max_grad_norm=0.1))
    got, copied = twin((want, optimizer))
    train(want, optimizer)
    train(got, copied)
    assert_same_weights(got, want, **EXACT)


@everywhere
def test_pytorchs_distributed_state_dict_takes_no_step_of_its_own(place):
    def script(model, optimizer):
        train(model, optimizer)
        state = copy.deepcopy(get_optimizer_state_dict(model, optimizer))
        train(model, optimizer)
        set_optimizer_state_dict(model, optimizer, state)
        train(model, optimizer)

    compare(script, place)
