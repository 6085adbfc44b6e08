import pytest
import torch
import zeroshard
from torch import distributed, nn
from torch.utils.checkpoint import checkpoint
from twins import compare, everywhere, in_engine, loss_of, mlp, ours, train


def clear_by_hand(model, _):
    for param in model.parameters():
        param.grad = None


@everywhere
@pytest.mark.parametrize(
    "clear",
    [
        lambda model, optimizer: optimizer.zero_grad(),
        lambda model, optimizer: optimizer.zero_grad(set_to_none=False),
        lambda model, optimizer: model.zero_grad(),
        lambda model, optimizer: model.zero_grad(set_to_none=False),
        lambda model, optimizer: model[2].zero_grad(),
        lambda model, optimizer: setattr(model[0].bias, "grad", None),
        clear_by_hand,
    ],
)
def test_every_way_of_clearing_reaches_the_engine(place, clear):
    def script(model, optimizer):
        loss_of(model, 1).backward()
        clear(model, optimizer)
        loss_of(model, 2).backward()
        optimizer.step()
        optimizer.zero_grad()
        loss_of(model, 3).backward()
        clear(model, optimizer)  # What has no gradient gets no decay and no momentum.
        optimizer.step()

    compare(script, place)


@everywhere
def test_a_gradient_is_freed_as_soon_as_backward_has_made_it(place):
    model = mlp()
    _optimizer = ours(model, place)
    seen = []
    model[0].weight.register_hook(lambda _: seen.append(model[4].weight.grad))
    loss_of(model).backward()
    assert in_engine(seen[0])


def assign(model):
    params = list(model.parameters())
    grads = torch.autograd.grad(loss_of(model, 5), params)
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad


def edit(model):
    model[0].weight.grad /= 3
    model[0].bias.grad = model[0].bias.grad * 2
    model[2].weight.grad.data[5:].t()[0].fill_(1)
    model[2].bias.grad.add_(model[2].bias.detach(), alpha=0.5)
    model[2].weight.grad = model[2].weight.grad.t()
    model[0].bias.grad, model[2].bias.grad = model[2].bias.grad, model[0].bias.grad
    before = model[4].bias.grad.data
    model[4].bias.grad.data = torch.ones(2)
    model[4].bias.grad.data += before
    return model[4].weight.grad.norm(), model[4].weight.grad.tolist()


@everywhere
@pytest.mark.parametrize(
    "use",
    [
        assign,
        edit,
        lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.1),
        lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=True),
        lambda model: nn.utils.clip_grad_value_(model.parameters(), 0.01),
    ],
)
def test_grad_can_be_used_as_any_other(place, use):
    def script(model, optimizer):
        loss_of(model, 1).backward()
        seen = [use(model)]
        loss_of(model, 2).backward()
        seen.append(use(model))
        optimizer.step()
        return seen

    compare(script, place)


@everywhere
def test_what_a_hook_adds_to_a_gradient_may_be_reused_at_once(place):
    def script(model, optimizer):
        noise = torch.empty(300)

        def add_noise(param):
            param.grad.add_(noise.normal_())

        for layer in (model[0], model[2]):
            layer.bias.register_post_accumulate_grad_hook(add_noise)
        train(model, optimizer)

    compare(script, place)


@everywhere
def test_grad_scaler_works(place):
    def script(model, optimizer):
        scaler, scales = torch.amp.GradScaler("cpu"), []
        for step, factor in enumerate([1, torch.inf, 1]):
            optimizer.zero_grad()
            scaler.scale(loss_of(model, step) * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        assert scales == [65536, 32768, 32768]

    compare(script, place)


@everywhere
def test_passes_for_an_input_leave_the_parameters_no_gradient(place):
    def script(model, optimizer):
        x = torch.randn(4, 8, requires_grad=True)
        loss_of(model).backward()
        (first,) = torch.autograd.grad(model(x).sum(), x)
        (second,) = torch.autograd.grad(model(x).sum(), model[2].weight)
        model(x).sum().backward(inputs=[x])
        model(x).sum().backward(inputs=[model[0].bias])
        optimizer.step()
        return first, second, x.grad

    compare(script, place)


@everywhere
def test_a_gradient_penalty(place):
    def script(model, optimizer):
        x = torch.randn(4, 8, requires_grad=True)
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        (loss_of(model) + 10 * (slope.norm(dim=1) - 1).square().mean()).backward()
        optimizer.step()

    compare(script, place)


@everywhere
@pytest.mark.filterwarnings("ignore:Using backward")
def test_a_penalty_on_grad_itself(place):
    def script(model, optimizer):
        loss_of(model, 1).backward()
        loss_of(model, 2).backward(create_graph=True)
        (0.01 * sum(p.grad.square().sum() for p in model.parameters())).backward()
        optimizer.step()

    compare(script, place)


@everywhere
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(place, reentrant):
    def script(model, optimizer):
        for _ in range(2):
            x = model[0](torch.randn(4, 8))
            for _ in range(2):
                x = checkpoint(model[1:4], x, use_reentrant=reentrant)
            model[4](x).square().sum().backward()
        optimizer.step()

    compare(script, place)


@everywhere
def test_training_goes_on_after_a_backward_that_failed(place):
    def script(model, optimizer):
        hidden = model[:2](torch.randn(4, 8))
        hidden.register_hook(lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            model[2:](hidden).sum().backward()
        train(model, optimizer)

    compare(script, place)


@everywhere
def test_a_graph_from_before_a_step_is_refused(place):
    model = mlp()
    optimizer = ours(model, place)
    loss = loss_of(model)
    loss.backward(retain_graph=True)
    optimizer.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@everywhere
def test_sparse_gradients(place):
    def script(model, optimizer):
        for rows in ([1, 1, 3], [3, 4]):
            model(torch.tensor(rows)).square().sum().backward()
        optimizer.step()

    compare(script, place, model=lambda: nn.Embedding(6, 4, sparse=True), lr=0.1)


def test_a_scripts_own_all_reduce_is_refused():
    model = mlp()
    optimizer = ours(model, "sharded")
    loss_of(model).backward()
    distributed.init_process_group(
        "gloo", store=distributed.HashStore(), rank=0, world_size=1
    )
    try:
        for tensor in (model[0].bias.grad, model[0].bias.data):
            with pytest.raises(zeroshard.Error, match="Gradients are averaged"):
                distributed.all_reduce(tensor)
            distributed.all_reduce(tensor.clone())
    finally:
        distributed.destroy_process_group()
    optimizer.step()


def grads(model):
    return [None if p.grad is None else p.grad.clone() for p in model.parameters()]


@everywhere
def test_a_gradient_outlasts_the_step_until_it_is_cleared(place):
    def script(model, optimizer):
        train(model, optimizer, 1)
        seen, kept = [grads(model)], model[0].bias.grad
        optimizer.step()
        loss_of(model, 1).backward()
        optimizer.step()
        model.zero_grad()
        loss_of(model[:1]).backward()
        optimizer.step()
        return seen, kept.clone(), grads(model)

    compare(script, place)


@everywhere
@pytest.mark.parametrize("whose", ["model", "optimizer"])
def test_zeros_that_clearing_leaves_are_a_gradient(place, whose):
    def script(model, optimizer):
        for part in (model[:3], model[:1], model[:1]):
            (model if whose == "model" else optimizer).zero_grad(set_to_none=False)
            loss_of(part).backward()
            optimizer.step()
        return grads(model)

    compare(script, place)


def add_by_hand(model, step):
    params = list(model.parameters())
    computed = torch.autograd.grad(loss_of(model, step), params)
    for param, grad in zip(params, computed, strict=True):
        if param.grad is None:
            param.grad = grad
        else:
            param.grad += grad


@everywhere
@pytest.mark.parametrize(
    "differentiate",
    [
        lambda model, step: loss_of(model, step).backward(),
        lambda model, step: loss_of(model[: 5 - step], step).backward(),
        lambda model, step: step == 1 or loss_of(model, step).backward(),
        add_by_hand,
    ],
)
def test_a_loop_that_never_clears_has_it_done_and_is_told(place, differentiate):
    def script(model, optimizer):
        for step in range(4):
            differentiate(model, step)
            optimizer.step()
            if not isinstance(optimizer, zeroshard.Optimizer):
                optimizer.zero_grad()

    with pytest.warns(UserWarning, match="not cleared before the second") as told:
        compare(script, place)
    assert [warning.filename for warning in told] == [__file__]


@everywhere
@pytest.mark.filterwarnings("error")
def test_a_loop_with_gradients_of_its_own_need_not_clear(place):
    def script(model, optimizer):
        assign(model)
        optimizer.step()
        optimizer.step()
        for _ in range(2):
            for param in model.parameters():
                param.grad.copy_(torch.randn(param.shape))
            optimizer.step()

    compare(script, place)


@everywhere
def test_a_scripts_flat_buffer_goes_on_being_the_gradient(place):
    def script(model, optimizer):
        sizes = [param.numel() for param in model.parameters()]
        flat = torch.zeros(sum(sizes))
        for param, part in zip(model.parameters(), flat.split(sizes), strict=True):
            param.grad = part.view_as(param)
        for step in range(2):
            flat.zero_()
            loss_of(model, step).backward()
            loss_of(model, step + 1).backward()
            flat /= flat.norm()
            optimizer.step()
        return flat

    compare(script, place)


@everywhere
def test_an_optimizer_may_step_within_backward(place):
    def script(model, optimizer):
        def step(param):
            optimizer.step()
            optimizer.zero_grad()

        model[0].bias.register_post_accumulate_grad_hook(step)
        for batch in range(3):
            loss_of(model, batch).backward()

    compare(script, place, params=lambda model: [model[0].bias])


@everywhere
def test_a_gradient_can_be_edited_and_printed_after_the_first_step(place):
    def script(model, optimizer):
        loss_of(model).backward()
        optimizer.step()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        seen, kept = grads(model), model[4].bias.grad
        assert repr(kept) == repr(kept.clone())
        model.zero_grad()
        return seen, kept.add_(1).clone(), torch.tensor([kept[0], kept[1]])

    compare(script, place)


def test_a_gradient_outlasts_its_optimizer():
    def script(model, optimizer):
        first = type(optimizer)(model.parameters())
        loss_of(model).backward()
        del first
        type(optimizer)(model.parameters(), lr=0.01).step()

    compare(script, "plain")
