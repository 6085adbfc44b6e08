"""The ways in which PyTorch reaches a tensor's memory without an operator."""

import copy
import ctypes
import io
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import zeroshard
from safetensors.torch import load_file, save_file
from torch import nn
from twins import compare, everywhere, in_engine, loss_of, mlp, ours, train


def through_data(tensor):
    other = torch.empty(0)
    other.data = tensor.data
    return other


def given_as_data(tensor):
    tensor.data = (other := tensor.detach().clone())
    return other


ALIASES = {
    "data": through_data,
    "given": given_as_data,
    "set_": lambda t: torch.empty(0).set_(t.detach()),
    "storage": lambda t: torch.empty(0).set_(t.untyped_storage()).view(t.shape),
    "numpy": lambda t: torch.from_numpy(t.detach().numpy()),
    "inference": lambda t: torch.from_numpy(torch.inference_mode()(t.detach().numpy)()),
    "dlpack": lambda t: torch.from_dlpack(t.detach()),
    "copy": lambda t: copy.copy(t).detach(),
    "Parameter": lambda t: nn.Parameter(t.detach(), requires_grad=False),
    "view": lambda t: through_data(t[7:]),
}
TARGETS = {
    "weight": lambda model, optimizer: model[2].bias,
    "grad": lambda model, optimizer: model[2].bias.grad,
    "state": lambda model, optimizer: optimizer.state[model[2].bias]["momentum_buffer"],
}


@everywhere
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("alias", ALIASES)
def test_an_alias_shows_and_makes_changes(place, target, alias):
    def script(model, optimizer):
        train(model, optimizer)
        other, seen = ALIASES[alias](TARGETS[target](model, optimizer)), []
        for step in range(2):
            other += 0.1
            seen.append(TARGETS[target](model, optimizer).detach().clone())
            loss_of(model, step).backward()
            other *= 0.5
            optimizer.step()
            seen.append(other.clone())
            optimizer.zero_grad(set_to_none=False)
        return seen

    compare(script, place)


@pytest.mark.parametrize("alias", ALIASES)
def test_a_weight_goes_back_to_the_engine_once_its_alias_has_gone(alias):
    optimizer = ours(model := mlp(), "sharded-capped")
    ALIASES[alias](model[2].bias).add_(1)
    train(model, optimizer, 1)
    assert in_engine(model[2].bias) and model[2].bias[-1] > 0.5


def test_frozen_weights_go_back_to_the_engine_after_they_are_pickled():
    model = mlp()
    optimizer = ours(model, "sharded-capped", params=model[4].parameters())
    for pickler in (pickle, ForkingPickler):
        state = pickle.loads(pickler.dumps(model.state_dict()))
        torch.testing.assert_close(state, model.state_dict())
    del state
    train(model, optimizer, 1)
    assert all(map(in_engine, model.parameters()))


def test_assigning_to_one_weight_after_another_does_not_keep_them_all():
    ours(model := mlp(), "sharded")
    for param in model.parameters():
        param.data = param.data + 1
    assert all(map(in_engine, [*model.parameters()][:-1]))


@everywhere
def test_an_address_can_be_written_to_until_the_next_step(place):
    def script(model, optimizer):
        address = model[4].bias.data_ptr()
        before = loss_of(model).detach()
        ctypes.c_float.from_address(address + 4).value = 3
        model[0].bias.detach().apply_(abs)
        train(model, optimizer)
        return before

    compare(script, place)


@everywhere
def test_an_average_is_swapped_in_and_out(place):
    def script(model, optimizer):
        pairs, scores = [(p, p.detach().clone()) for p in model.parameters()], []
        for step in range(3):
            train(model, optimizer, 1, step)
            for _ in range(2):
                for param, average in pairs:
                    param.data, average.data = average.data, param.data
                scores.append(loss_of(model).detach())
            for param, average in pairs:
                average.lerp_(param.detach(), 0.5)
        return scores, [average for _, average in pairs]

    compare(script, place)


@everywhere
def test_a_state_dict_is_the_live_weights(place):
    def script(model, optimizer):
        state = model.state_dict()
        for step in range(2):
            train(model, optimizer, 1, step)
            state["0.weight"].mul_(0.5)
            model.state_dict()["2.bias"].data[:9] = 1
        return state

    compare(script, place)


@everywhere
def test_weights_and_gradients_can_be_written_to_files(place, tmp_path):
    def script(model, optimizer):
        train(model, optimizer)
        named = dict(model.named_parameters())
        save_file(named | {f"d{n}": p.grad for n, p in named.items()}, tmp_path / "all")
        torch.save({"a": model[0].bias, "b": model[0].bias[3:]}, file := io.BytesIO())
        pickled = torch.load(io.BytesIO(file.getvalue()))
        assert pickled["a"][3:].data_ptr() == pickled["b"].data_ptr()
        train(model, optimizer)
        return {n: v.clone() for n, v in load_file(tmp_path / "all").items()}, pickled

    compare(script, place)


def square():
    return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))


def tie_data(model):
    model[2].weight.data = model[0].weight.data


def tie_transposed(model):
    model[2].weight.data = model[0].weight.data.t()


def tie_a_row(model):
    model[2].bias.data = model[0].weight.data[3]


@everywhere
@pytest.mark.parametrize("when", ["before", "after", "midway"])
@pytest.mark.parametrize("tie", [tie_data, tie_transposed, tie_a_row])
def test_parameters_that_share_memory_get_both_updates(place, when, tie):
    got = copy.deepcopy(want := square())
    for model, make in [
        (got, lambda: ours(got, place, "SGD", lr=0.01, momentum=0.5)),
        (want, lambda: torch.optim.SGD(want.parameters(), lr=0.01, momentum=0.5)),
    ]:
        if when == "before":
            tie(model)
        optimizer = make()
        train(model, optimizer, int(when == "midway"))
        if when != "before":
            tie(model)
        train(model, optimizer, 3)
    torch.testing.assert_close(got.state_dict(), want.state_dict())


def test_sharding_frees_a_flat_vector_that_only_the_parameters_have():
    model = mlp()
    flat = nn.utils.parameters_to_vector(model.parameters()).detach()
    nn.utils.vector_to_parameters(flat, model.parameters())
    del flat
    ours(model, "sharded")
    assert all(map(in_engine, model.parameters()))


def test_what_keeps_its_operand_gets_a_copy():
    optimizer = ours(model := mlp(), "sharded-capped")
    bias = model[4].bias.detach()
    kept = (
        torch.sparse_coo_tensor([[0, 1]], bias, check_invariants=True),
        bias._lazy_clone(),
    )
    before = bias.clone()
    train(model, optimizer)
    assert all(torch.equal(values.to_dense(), before) for values in kept)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_what_cannot_be_done_is_an_error_and_no_crash():
    ours(model := mlp(), "sharded")
    bias = model[4].bias.detach()
    with pytest.raises(RuntimeError, match="Cannot access data pointer"):
        torch.utils.dlpack.to_dlpack(bias)
    with pytest.raises(zeroshard.Error, match=r"assign to its \.data"):
        bias.unsqueeze_(0)
    for scripted in (torch.jit.script(model), torch.jit.trace(model, torch.ones(8))):
        with pytest.raises(zeroshard.Error, match=r"copy\.deepcopy"):
            torch.jit.save(scripted, io.BytesIO())
    with pytest.raises(TypeError, match="shard the model unscripted"):
        ours(torch.jit.script(mlp()), "sharded")
    with pytest.raises(zeroshard.Error, match="with torchrun"):
        model.share_memory()
