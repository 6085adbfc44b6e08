import pytest
import torch
import zeroshard
from torch.optim import lr_scheduler
from twins import PLACES, compare, everywhere, loss_of, mlp, ours, train


@everywhere
@pytest.mark.parametrize(
    ("kind", "hyper"),
    [
        ("AdamW", {"lr": 1e-3, "eps": 1e-4}),
        ("Adam", {"lr": 1e-3, "eps": 1e-4, "weight_decay": 0.1, "betas": (0.5, 0.9)}),
        ("Adam", {"eps": 1e-4, "weight_decay": 0.5, "decoupled_weight_decay": True}),
        ("Adam", {"eps": 1e-4, "amsgrad": True, "betas": (0.9, 0.1)}),
        ("AdamW", {"eps": 1e-4, "maximize": True}),
        ("SGD", {"lr": 0.01, "momentum": 0.5, "nesterov": True}),
        ("SGD", {"lr": 1e-3, "momentum": 0.5, "dampening": 0.3, "maximize": True}),
        ("SGD", {"lr": torch.tensor(0.01), "weight_decay": 0.1}),
    ],
)
def test_rules_are_pytorchs(place, kind, hyper):
    optimizer = compare(lambda m, o: train(m, o, 3), place, kind, **hyper)
    assert isinstance(optimizer, torch.optim.Optimizer)
    stats, capped = optimizer.memory_stats(), PLACES[place][1] is not None
    assert (stats["disk_written_bytes"] > 0) == capped
    assert (stats["peak_host_bytes"] <= 320 << 10) == capped


@everywhere
@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
def test_a_scheduler_sets_each_groups_rate_and_momentum(place, kind):
    def groups(model):
        named = list(model.named_parameters())
        return [
            {"params": [p for p in named if "weight" in p[0]], "weight_decay": 0.5},
            {"params": [p for p in named if "bias" in p[0]]},
        ]

    def script(model, optimizer):
        schedule = lr_scheduler.OneCycleLR(optimizer, [0.002, 0.01], total_steps=10)
        for step in range(5):
            train(model, optimizer, 1, step)
            schedule.step()

    hyper = {"eps": 1e-3} if kind == "AdamW" else {"momentum": 0}
    compare(script, place, kind, params=groups, **hyper)


@everywhere
def test_clipping_sees_the_sum_of_the_passes_since_zero_grad(place):
    def script(model, optimizer):
        norms = []
        for step, bound in enumerate([1.0, 0.5, None]):
            loss_of(model, 9).backward()
            optimizer.zero_grad()
            loss_of(model, step).backward()
            loss_of(model, step + 1).backward()
            if isinstance(optimizer, zeroshard.Optimizer):
                optimizer.max_grad_norm = bound
                norms.append(optimizer.compute_grad_norm())
                optimizer.step()
                assert optimizer.grad_norm == norms[-1] > 1
            else:
                clip = torch.nn.utils.clip_grad_norm_
                norms.append(clip(model.parameters(), bound or 1e9).item())
                optimizer.step()
        return norms

    compare(script, place)


@everywhere
def test_a_step_takes_a_closure(place):
    def script(model, optimizer):
        def closure():
            (loss := loss_of(model)).backward()
            return loss

        return optimizer.step(closure)

    compare(script, place)


@everywhere
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_small_updates_add_up_in_float32(place, dtype):
    model = torch.nn.Linear(1, 1, bias=False, dtype=dtype)
    torch.nn.init.ones_(model.weight)
    optimizer = ours(model, place, "SGD", lr=2**-13)
    for _ in range(64):
        optimizer.zero_grad()
        model.weight.sum().backward()
        optimizer.step()
    assert model.weight.item() == 1 - 2**-7


@everywhere
def test_a_gradient_that_is_not_finite_skips_the_step(place):
    model = mlp()
    optimizer = ours(model, place, params=model.named_parameters())
    before = model[4].weight.clone()
    (loss_of(model) + model[2].bias.sum() * torch.inf).backward()
    with pytest.warns(UserWarning, match="skipped.*'2.bias'"):
        optimizer.step()
    assert optimizer.skipped and torch.equal(model[4].weight, before)
    train(model, optimizer, 1)
    assert not optimizer.skipped and not torch.equal(model[4].weight, before)


@everywhere
def test_a_dynamic_loss_scale_backs_off_until_float16_holds_the_gradient(place):
    model = torch.nn.Linear(1, 1, bias=False, dtype=torch.float16)
    torch.nn.init.zeros_(model.weight)
    optimizer = ours(model, place, "SGD", lr=1, loss_scale="dynamic")
    skipped = []
    for _ in range(3):
        optimizer.zero_grad()
        optimizer.scale(2 * model.weight.float().sum()).backward()
        optimizer.step()
        skipped.append(optimizer.skipped)
    assert skipped == [True, True, False]
    assert (model.weight.item(), optimizer.grad_norm) == (-2, 2)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"lr": -1}, ValueError, "Invalid learning rate: -1"),
        ({"betas": (1.0, 0.5)}, ValueError, "Invalid beta parameter at index 0"),
        ({"eps": 0}, ValueError, "Eps is 0"),
        ({"max_grad_norm": -1}, ValueError, "max_grad_norm"),
        ({"memory": "1,5GiB"}, ValueError, "not a size"),
        ({"memory": 0}, ValueError, "not a size"),
        ({"memory": "1MiB", "offload_dir": __file__}, ValueError, "cannot offload to"),
        ({"stage": 3}, ValueError, "zeroshard.shard"),
        ({"loss_scale": "auto"}, ValueError, "loss_scale"),
        ({"memroy": "1GiB"}, TypeError, "memroy"),
    ],
)
def test_bad_options_are_refused_at_once(options, error, words):
    with pytest.raises(error, match=words):
        zeroshard.AdamW(mlp().parameters(), **options)


def test_float64_is_refused():
    with pytest.raises(ValueError, match=r"'0\.weight' is torch\.float64"):
        zeroshard.SGD(mlp().double().named_parameters())


def test_a_budget_that_is_too_small_names_one_that_works():
    model = mlp()
    with pytest.raises(zeroshard.Error, match=r"give it \d+KiB") as refusal:
        zeroshard.shard(model, zeroshard.AdamW(model.parameters(), memory=4096))
    least = str(refusal.value).split("give it ")[1].split()[0]
    optimizer = zeroshard.AdamW(model.parameters(), memory=least)
    train(zeroshard.shard(model, optimizer), optimizer)
    assert 0 < optimizer.memory_stats()["peak_host_bytes"] <= int(least[:-3]) << 10


@pytest.mark.parametrize("option", ["capturable", "differentiable"])
def test_an_option_that_we_lack_may_be_turned_off(option):
    zeroshard.AdamW(mlp().parameters(), **{option: False})
    with pytest.raises(ValueError, match=f"have no {option}"):
        zeroshard.AdamW(mlp().parameters(), **{option: True})


@everywhere
def test_momentum_that_is_off_for_a_while_is_kept(place):
    def script(model, optimizer):
        for momentum in (0, 0.9, 0, 0.5):
            optimizer.param_groups[0]["momentum"] = momentum
            train(model, optimizer)

    compare(script, place, lr=0.01, dampening=0.5)


@everywhere
def test_a_compiled_step(place):
    def script(model, optimizer):
        torch.compiler.reset()
        step = torch.compile(optimizer.step, backend="aot_eager")
        for batch in range(2):
            optimizer.zero_grad()
            loss_of(model, batch).backward()
            step()

    compare(script, place)
