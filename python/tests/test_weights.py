import copy
import gc
import io

import pytest
import torch
import zeroshard
from torch import nn
from torch.nn.utils import parametrize
from twins import (
    EXACT,
    assert_same_weights,
    compare,
    everywhere,
    in_engine,
    loss_of,
    mlp,
    ours,
    train,
)


@torch.no_grad()
def scale(model):
    model[0].weight.mul_(0.5)
    model[2].weight[3:9].t()[1] = 2
    torch._foreach_add_(list(model[4].parameters()), 0.25)


def replace(model):
    size = sum(param.numel() for param in model.parameters())
    nn.utils.vector_to_parameters(torch.randn(size) / 20, model.parameters())


@everywhere
@pytest.mark.parametrize(
    "change",
    [
        scale,
        replace,
        lambda model: model.load_state_dict(mlp().state_dict()),
        lambda model: [p.data.clamp_(-0.03, 0.03) for p in model.parameters()],
        lambda model: model[2].reset_parameters(),
    ],
)
def test_changes_to_weights_reach_the_engine(place, change):
    def script(model, optimizer):
        for step in range(2):
            train(model, optimizer, 1, step)
            change(model)
        optimizer.zero_grad()
        loss_of(model).backward()
        change(model)
        optimizer.step()

    compare(script, place)


@everywhere
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.weight.data.clamp_(max=2),
        lambda model: model.load_state_dict({"weight": torch.tensor([[1.0, 2.0]])}),
    ],
)
def test_only_the_changed_masters_lose_their_fine_bits(place, change):
    model = nn.Linear(2, 1, bias=False, dtype=torch.bfloat16)
    model.load_state_dict({"weight": torch.tensor([[1.0, 5.0]])})
    optimizer, fine = ours(model, place, "SGD", lr=1), 2**-10
    for _ in range(2):
        model.weight.grad = torch.full_like(model.weight, -fine)
        optimizer.step()
        change(model)
    master = optimizer.state_dict()["state"][0]["master"]
    assert master.tolist() == [[1 + 2 * fine, 2 + fine]]


def evaluate_other_weights(model, optimizer):
    """As the usual class for a moving average does."""
    backup = [param.data for param in model.parameters()]
    for param in model.parameters():
        param.data = param.data / 2
    loss = loss_of(model).detach()
    for param, old in zip(model.parameters(), backup, strict=True):
        param.data = old
    return loss


def train_other_weights(model, optimizer):
    """As Reptile does."""
    backup = [param.data for param in model.parameters()]
    for param in model.parameters():
        param.data = param.data.clone()
    train(model, optimizer)
    for param, old in zip(model.parameters(), backup, strict=True):
        param.data = (old + param.data) / 2


def exchange_weights(model, optimizer):
    model[0].bias.data, model[2].bias.data = model[2].bias.data, model[0].bias.data


def rebind_a_view(model, optimizer):
    view = model[0].bias.detach()
    view.data = torch.ones(300)
    model[4].bias.data -= 1
    return view.clone()


@everywhere
@pytest.mark.parametrize(
    "use",
    [evaluate_other_weights, train_other_weights, exchange_weights, rebind_a_view],
)
def test_assigning_data_leaves_other_tensors_their_values(place, use):
    def script(model, optimizer):
        train(model, optimizer, 1)
        seen = use(model, optimizer)
        train(model, optimizer, 1)
        return seen

    compare(script, place)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_weights_may_move_to_shared_memory(dtype):
    model = nn.Linear(1024, 1024, bias=False, dtype=dtype)
    nn.init.zeros_(model.weight)
    optimizer = ours(model, "plain", "SGD", lr=1, momentum=0.5)
    for _ in range(2):
        optimizer.zero_grad()
        model.weight.sum().backward()
        optimizer.step()
        model.share_memory()
        optimizer.state_dict()
    assert model.weight.unique().tolist() == [-2.5]


@everywhere
def test_channels_last_and_running_statistics(place):
    def model():
        layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 2, 3)
        return nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def script(model, optimizer):
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.randn(2, 3, 6, 6)).square().mean().backward()
            model[0].weight.data.mul_(0.9)
            optimizer.step()

    compare(script, place, model=model)


class Odd(nn.Module):
    """Its weights are tied, used outside their modules, scalar and empty."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(10, 8), nn.Linear(8, 10, bias=False)
        self.head.weight = self.embed.weight
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.memory = nn.LSTM(8, 8, batch_first=True)
        self.gain = nn.Parameter(torch.tensor(0.5))
        self.nothing = nn.Parameter(torch.empty(0, 3))

    def forward(self, tokens):
        x = self.memory(self.layer(self.embed(tokens)))[0]
        return self.head(x) * self.gain + self.nothing.sum()


@everywhere
def test_an_odd_model_trains_and_evaluates(place):
    def script(model, optimizer):
        tokens = torch.randint(10, (2, 5))
        for _ in range(2):
            optimizer.zero_grad()
            model(tokens).square().sum().backward()
            optimizer.step()
        saved = model.state_dict()
        assert saved["head.weight"].data_ptr() == saved["embed.weight"].data_ptr()
        with torch.no_grad():
            first = model.eval()(tokens)
        with torch.inference_mode():
            return first, model(tokens)

    compare(script, place, model=Odd)


@everywhere
def test_autocast(place):
    def script(model, optimizer):
        with torch.autocast("cpu", torch.bfloat16):
            loss = loss_of(model)
        loss.backward()
        optimizer.step()

    compare(script, place)


@everywhere
def test_layers_join_in_late(place):
    def script(model, optimizer):
        model[2].requires_grad_(False)
        train(model, optimizer)
        optimizer.zero_grad()
        loss_of(model).backward()
        model[2].requires_grad_(True)  # in the middle of an accumulation
        loss_of(model, 1).backward()
        optimizer.step()
        model.zero_grad()
        optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.02})
        model[4].requires_grad_(False)
        train(model, optimizer)
        model[4].requires_grad_(True)
        train(model, optimizer)

    compare(script, place, params=lambda model: model[2:].parameters())


@everywhere
@pytest.mark.parametrize("second_place", ["plain", "sharded-capped"])
def test_a_later_optimizer_takes_the_parameters_over(place, second_place):
    want = mlp()
    got = copy.deepcopy(want)
    first = ours(got, place, "SGD", lr=0.01)
    train(got, first)
    train(got, ours(got, second_place, "SGD", lr=0.01))
    train(want, torch.optim.SGD(want.parameters(), lr=0.01))
    train(got, first)
    del first
    gc.collect()
    train(want, torch.optim.SGD(want.parameters(), lr=0.01), 2)
    train(want, torch.optim.SGD(want.parameters(), lr=0.01), 2)
    for model in (got, want):  # With ours gone, the model is like any other.
        train(model, torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.5))
    assert_same_weights(got, want)


def test_a_model_can_be_cast_or_sharded_in_the_middle_of_training():
    def script(model, optimizer):
        train(model, optimizer)
        optimizer.zero_grad()
        loss_of(model).backward()
        if isinstance(optimizer, zeroshard.Optimizer):
            zeroshard.shard(model, optimizer)
        optimizer.step()
        train(model, optimizer)

    compare(script, "plain")
    model = mlp()
    optimizer = ours(model, "plain")
    train(model, optimizer)
    train(model.bfloat16(), optimizer)
    assert optimizer.state_dict()["state"][0]["step"] == 4


def test_a_sharded_model_is_copied_to_a_plain_one_and_cannot_be_cast():
    model = mlp()
    want = copy.deepcopy(model)
    ours(model, "sharded-capped")
    assert all(isinstance(p, nn.Parameter) for p in model.parameters())
    assert all(map(in_engine, [*model.parameters(), *model.state_dict().values()]))
    torch.save(model, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in (copy.deepcopy(model), loaded):
        assert {type(param) for param in twin.parameters()} == {nn.Parameter}
        assert_same_weights(twin, want)
    with pytest.raises(zeroshard.Error, match="before sharding"):
        model.half()
    assert_same_weights(model.to("cpu").float(), want)


def test_a_sharded_weight_can_be_formatted_and_given_to_other_libraries():
    model = nn.Linear(1, 1)
    nn.init.constant_(model.bias, 1.5)
    ours(model, "sharded")
    assert f"{model.bias[0]:.2f}" == "1.50"
    assert torch.from_dlpack(model.bias.detach()).tolist() == [1.5]


@everywhere
def test_a_parameter_may_be_taken_out_of_its_group(place):
    def script(model, optimizer):
        train(model, optimizer)
        optimizer.param_groups[0]["params"].pop(0)
        train(model, optimizer)

    compare(script, place)


@everywhere
def test_a_sharpness_aware_step(place):
    model = nn.ParameterList([torch.tensor([3.0, 1.0])])
    optimizer, w = ours(model, place, "SGD", lr=0.1), model[0]

    def backward():
        optimizer.zero_grad()
        (w[0] ** 2 / 2 + 2 * w[1] ** 2).backward()

    backward()
    before = w.detach().clone()
    w.data.add_(w.grad, alpha=0.5 / optimizer.compute_grad_norm())
    backward()
    w.data = before
    optimizer.step()
    assert optimizer.grad_norm == pytest.approx(6.5)
    assert w.tolist() == pytest.approx([2.67, 0.44])


def restore_by_copy(param, backup):
    param.data.copy_(backup)


def restore_by_assignment(param, backup):
    param.data = backup


@everywhere
@pytest.mark.parametrize("restore", [restore_by_copy, restore_by_assignment])
def test_perturbing_and_restoring_leaves_no_trace_in_the_masters(place, restore):
    got = copy.deepcopy(want := mlp().bfloat16())
    optimizer, undisturbed = ours(got, place), ours(want, place)
    for step in range(3):
        backups = [param.data.clone() for param in got.parameters()]
        for param in got.parameters():
            param.data.add_(0.01)
        copy.deepcopy(optimizer.state_dict())  # Looking at the masters changes none.
        for param, backup in zip(got.parameters(), backups, strict=True):
            restore(param, backup)
        train(got, optimizer, 1, step)
        train(want, undisturbed, 1, step)
    states = optimizer.state_dict()["state"], undisturbed.state_dict()["state"]
    torch.testing.assert_close(*states, **EXACT)
    assert not torch.equal(states[0][0]["master"], got[0].weight.float())


@everywhere
@pytest.mark.parametrize("second_place", ["plain", "capped"])
def test_two_optimizers_take_turns_with_a_shared_layer(place, second_place):
    def script(model, first):
        hyper = {"lr": 0.02, "momentum": 0.5}
        if isinstance(first, zeroshard.Optimizer):
            second = ours(model[:3], second_place, "SGD", **hyper)
        else:
            second = torch.optim.SGD(model[:3].parameters(), **hyper)
        for step in range(3):
            train(model, first, 1, step)
            train(model, second, 1, step + 1)

    compare(script, place)


class Spectral(nn.Module):
    """It keeps complex weights as pairs, whose gradient takes a conjugate view."""

    def __init__(self):
        super().__init__()
        self.first, self.filter = nn.Linear(8, 8), nn.Parameter(torch.randn(5, 2))

    def forward(self, x):
        gains = torch.view_as_complex(self.filter)
        spectrum = torch.fft.rfft(self.first(x)) * gains
        return torch.fft.irfft(spectrum) + gains.conj().imag.sum()


@everywhere
def test_complex_views_of_weights(place):
    compare(train, place, model=Spectral, lr=1e-3)


class Double(nn.Module):
    def forward(self, weight):
        return 2 * weight


@everywhere
def test_a_parametrization_may_come_and_go(place):
    def script(model, optimizer):
        parametrize.register_parametrization(model[4], "weight", Double())
        train(model, optimizer)
        parametrize.remove_parametrizations(model[4], "weight")
        train(model, optimizer)

    compare(script, place, lr=1e-3)


def test_a_lazy_module_gets_its_shape_after_its_optimizer_is_made():
    def run(kit):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 4), nn.LazyLinear(2))
        train(model, kit.SGD(model.parameters(), lr=0.01, momentum=0.5))
        return model

    assert_same_weights(run(zeroshard), run(torch.optim))


def test_names_may_repeat_but_parameters_may_not():
    def groups(model):
        return [{"params": layer.named_parameters()} for layer in model[::2]]

    compare(train, "sharded", params=groups)
    model = mlp()
    with pytest.warns(UserWarning, match="duplicate parameters"):
        optimizer = zeroshard.SGD([*model.parameters(), model[0].bias])
    with pytest.raises(zeroshard.Error, match="list it once"):
        train(model, optimizer)
