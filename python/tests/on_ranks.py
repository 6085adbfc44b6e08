"""What test_ranks.py runs on every rank.

Each rank takes its own batch, and must end where PyTorch does alone on all of them.
"""

import copy
import gc
import time

import pytest
import torch
import zeroshard
from launch import RANK, RANKS, shared
from torch import distributed, nn
from torch.utils.checkpoint import checkpoint
from twins import PLACES, assert_same_weights, compare, loss_of, mlp, ours

# The two extremes. A cap makes chunks small, so that exchanges are many and slow.
everywhere = pytest.mark.parametrize("place", ["plain", "sharded-capped"])


def backward(optimizer, loss):
    """Differentiate this rank's loss or, for PyTorch's optimizer, the mean of all."""
    if isinstance(optimizer, zeroshard.Optimizer):
        loss(RANK).backward()
    else:
        (sum(loss(rank) for rank in range(RANKS)) / RANKS).backward()


def one_pass(model, optimizer, batch):
    backward(optimizer, lambda rank: loss_of(model, batch * RANKS + rank))


def train(model, optimizer, steps=2):
    for step in range(steps):
        optimizer.zero_grad()
        one_pass(model, optimizer, step)
        optimizer.step()


def twins(place, kind="SGD", model=mlp, **options):
    hyper = {"lr": 0.01, "weight_decay": 0.1}
    hyper |= {"momentum": 0.9} if kind == "SGD" else {"lr": 1e-3, "eps": 1e-4}
    got = copy.deepcopy(want := model())
    theirs = getattr(torch.optim, kind)(want.parameters(), **hyper)
    return (got, ours(got, place, kind, **hyper, **options)), (want, theirs)


@pytest.mark.parametrize(
    ("place", "stage"), [("plain", 1), ("capped", 1), *((p, 2) for p in PLACES)]
)
def test_ranks_are_averaged(place, stage):
    (got, optimizer), (want, theirs) = twins(
        place, "AdamW", stage=stage, max_grad_norm=1.0
    )
    for step in range(3):
        for model, own in [(got, optimizer), (want, theirs)]:
            one_pass(model, own, 9)
            model.zero_grad()
            one_pass(model, own, step)
            one_pass(model, own, step + 1)
        norm = nn.utils.clip_grad_norm_(want.parameters(), 1.0).item()
        theirs.step()
        optimizer.step()
        assert norm > 1 and optimizer.grad_norm == pytest.approx(norm, rel=1e-5)
    assert_same_weights(got, want)
    state, expected = (o.state_dict()["state"] for o in (optimizer, theirs))
    torch.testing.assert_close(state, expected, rtol=1e-4, atol=1e-7)
    spilled = optimizer.memory_stats()["disk_written_bytes"] > 0
    assert spilled == ("capped" in place)


@everywhere
def test_rank_0s_weights_win(place):
    want = mlp()
    torch.manual_seed(RANK)
    got = mlp()
    got[0].weight.data = got[0].weight.data.t().contiguous().t()
    got[2].requires_grad_(False)
    ours(got, place)
    assert_same_weights(got, want, rtol=0, atol=0)


@everywhere
def test_a_checkpoint_gives_every_rank_the_frozen_weights(tmp_path, place):
    want, got, folder = mlp(), mlp(), shared(tmp_path)
    for model in (want, got):
        model[2].requires_grad_(False)
    train(want, optimizer := ours(want, "plain"))
    zeroshard.save(folder, want, optimizer)
    zeroshard.load(folder, got, ours(got, place))
    assert_same_weights(got, want, rtol=0, atol=0)


def test_models_of_different_sizes_are_refused():
    with pytest.raises(zeroshard.Error, match=r"models differ.*\[4, 8"):
        zeroshard.SGD(nn.Linear(RANK + 1, 1).parameters())


class Experts(nn.Module):
    """Each rank has a head to itself, and one is left over."""

    def __init__(self):
        super().__init__()
        self.trunk = mlp()
        self.heads = nn.ModuleList(nn.Linear(2, 2) for _ in range(RANKS + 1))

    def forward(self, rank):
        x = torch.linspace(-1, rank, 32).view(4, 8)
        hidden = self.trunk(x)
        for _ in range(rank + 1):
            hidden = self.heads[rank](hidden)
        return hidden.square().sum()


@pytest.mark.parametrize(
    ("place", "stage"), [("plain", 1), ("plain", 2), ("sharded", 2)]
)
@pytest.mark.parametrize(
    "between",
    [
        lambda model: model.zero_grad(),
        lambda model: model.heads[0].zero_grad(),
        lambda model: model.trunk.zero_grad(),
        lambda model: model.zero_grad(set_to_none=False),
        lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.01),
        lambda model: model.trunk[0].requires_grad_(True),
    ],
    ids=["clear", "clear-head", "clear-trunk", "zero", "clip", "unfreeze"],
)
def test_parameters_that_only_one_rank_uses(place, stage, between):
    def model():
        experts = Experts()
        experts.trunk[0].requires_grad_(False)
        return experts

    pairs = twins(place, model=model, stage=stage)
    for model, optimizer in pairs:
        backward(optimizer, model)
        between(model)
        backward(optimizer, lambda rank, model=model: model(RANKS - 1 - rank))
        optimizer.step()
        model.zero_grad()
        backward(optimizer, model)
        between(model)
        optimizer.step()
    assert_same_weights(pairs[0][0], pairs[1][0])


@everywhere
def test_a_rank_with_no_data_goes_straight_to_the_step(place):
    (got, optimizer), (want, theirs) = twins(place)
    for step in range(2):
        got.zero_grad()
        want.zero_grad()
        if step == RANK:
            loss_of(got).backward()
        (loss_of(want) / RANKS).backward()
        optimizer.step()
        theirs.step()
    assert_same_weights(got, want)


@everywhere
@pytest.mark.filterwarnings("ignore:the first step's gradient")
@pytest.mark.parametrize("looks", [False, True])
def test_a_rank_may_have_no_data_in_a_loop_that_never_clears(place, looks):
    (got, optimizer), (want, theirs) = twins(place)
    for _ in range(3):
        want.zero_grad()
        if RANK == 0:
            loss_of(got).backward()
        (loss_of(want) / RANKS).backward()
        assert not looks or optimizer.compute_grad_norm() > 0
        optimizer.step()
        theirs.step()
    assert_same_weights(got, want)


@everywhere
def test_a_scripts_own_collectives_come_between_ours(place):
    def add_up(*_):
        distributed.all_reduce(count := torch.ones(1))
        assert count == RANKS

    (got, optimizer), (want, theirs) = twins(place)
    for layer in got[1:]:  # As SyncBatchNorm does.
        layer.register_forward_hook(add_up)
        layer.register_full_backward_hook(add_up)
    train(got, optimizer, 3)
    train(want, theirs, 3)
    assert_same_weights(got, want)


@everywhere
def test_ranks_that_train_serve_one_that_reads_weights(place):
    (got, optimizer), (want, theirs) = twins(place)
    for _ in range(2):
        if RANK == 0:
            assert_same_weights(got, want)
        train(got, optimizer, 1)
        train(want, theirs, 1)
    assert_same_weights(got, want)


def test_different_calls_are_an_error():
    optimizer = ours(mlp(), "plain")
    with pytest.raises(
        zeroshard.Error, match="rank 0 is in GradNorm and rank 1 in Step"
    ):
        optimizer.step() if RANK else optimizer.compute_grad_norm()


@everywhere
def test_two_optimizers_in_one_backward(place):
    got = copy.deepcopy(want := mlp())
    for model, make in [
        (got, lambda part: ours(part, place, "SGD", lr=0.01)),
        (want, lambda part: torch.optim.SGD(part.parameters(), lr=0.01)),
    ]:
        first, second = make(model[:2]), make(model[2:])
        for step in range(2):
            one_pass(model, first, step)
            second.step()
            second.zero_grad()
        first.step()
    assert_same_weights(got, want)


@pytest.mark.parametrize("place", ["capped", "sharded"])
def test_layers_join_in_late(place):
    def script(model, optimizer):
        model[2].requires_grad_(False)
        train(model, optimizer)
        model[2].requires_grad_(True)
        train(model, optimizer)
        model.zero_grad()
        optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.02})
        train(model, optimizer)

    compare(script, place, params=lambda model: model[2:].parameters())


@everywhere
def test_reentrant_checkpointing(place):
    def script(model, optimizer):
        def loss(rank):
            x = model[0](torch.linspace(-1, rank, 32).view(4, 8))
            return (
                model[4](checkpoint(model[1:4], x, use_reentrant=True)).square().sum()
            )

        backward(optimizer, loss)
        optimizer.step()

    compare(script, place)


@everywhere
def test_bfloat16_gradients_are_averaged_in_float32(place):
    twin = mlp().bfloat16()
    got = copy.deepcopy(twin)
    optimizer = ours(got, place, "SGD", lr=0.01)
    one_pass(got, optimizer, 0)
    optimizer.step()
    params = list(twin.parameters())
    grads = [torch.autograd.grad(loss_of(twin, r), params) for r in range(RANKS)]
    state = optimizer.state_dict()["state"]
    for i, param in enumerate(got.parameters()):
        want = params[i].float() - 0.01 * sum(g[i].float() for g in grads) / RANKS
        torch.testing.assert_close(state[i]["master"], want, rtol=1e-6, atol=1e-7)
        assert torch.equal(param, state[i]["master"].bfloat16())


@everywhere
def test_one_ranks_overflow_skips_the_step_on_all(place):
    (got, optimizer), (want, _) = twins(place)
    (loss_of(got) * (torch.inf if RANK == 1 else 1)).backward()
    with pytest.warns(UserWarning, match="skipped"):
        optimizer.step()
    assert_same_weights(got, want, rtol=0, atol=0)


@everywhere
def test_one_rank_goes_on_from_what_all_have_saved(place, tmp_path):
    folder, alone = shared(tmp_path), distributed.new_subgroups(1)[0]
    (got, optimizer), (want, theirs) = twins(place, "AdamW")
    train(got, optimizer)
    train(want, theirs)
    zeroshard.save(folder, got, optimizer, extra=RANK)
    single = mlp()
    resumed = zeroshard.AdamW(single.parameters(), process_group=alone)
    assert zeroshard.load(folder, single, resumed) == 0
    for model, own in [(single, resumed), (want, theirs)]:
        model.zero_grad()
        loss_of(model, RANK).backward()
        own.step()
    assert_same_weights(single, want)


@everywhere
def test_one_rank_reads_everything_while_the_others_wait_in_a_barrier(place):
    (got, optimizer), (want, theirs) = twins(place, "AdamW")
    train(got, optimizer)
    train(want, theirs)
    if RANK == 0:
        assert_same_weights(got, want)
        torch.testing.assert_close(loss_of(got), loss_of(want))
        torch.testing.assert_close(got[0].bias.grad, want[0].bias.grad)
        state, expected = (o.state_dict()["state"] for o in (optimizer, theirs))
        torch.testing.assert_close(state, expected, rtol=1e-4, atol=1e-7)
    distributed.barrier()
    train(got, optimizer)
    train(want, theirs)
    assert_same_weights(got, want)


@everywhere
def test_a_slow_rank_reads_the_gradient_before_the_others_clear_it(place):
    def script(model, optimizer):
        train(model, optimizer, 1)
        if RANK == 0:
            time.sleep(0.1)
            seen = model[2].weight.grad.clone()
        train(model, optimizer, 1)
        return seen if RANK == 0 else None

    compare(script, place)


@pytest.mark.parametrize("trained", [lambda m: m[4], lambda m: m[2:]])
def test_layers_that_the_optimizer_lacks_start_as_rank_0s(trained):
    want = mlp().append(nn.BatchNorm1d(2))
    torch.manual_seed(RANK)
    got = mlp().append(nn.BatchNorm1d(2))
    got[0].requires_grad_(False)
    got[5].running_mean += RANK
    optimizer = ours(got, "plain", params=trained(got).parameters())
    assert_same_weights(got, want, rtol=0, atol=0)
    got[5].running_mean += RANK  # From now on it is each rank's own.
    optimizer.add_param_group({"params": got[0].parameters()})
    assert got[5].running_mean.tolist() == [RANK, RANK]


@pytest.mark.parametrize("steps", [0, 1])
def test_weights_that_one_rank_changes_are_refused_and_kept(steps):
    (got, optimizer), _ = twins("plain")
    train(got, optimizer, steps)
    got[2].weight.data += RANK
    before = copy.deepcopy(got)
    with pytest.raises(zeroshard.Error, match="make the same changes on every rank"):
        train(got, optimizer, 1)
    assert_same_weights(got, before, rtol=0, atol=0)


@everywhere
def test_parameters_that_share_memory_get_both_updates(place):
    def model():
        tied = mlp()
        tied[2].bias.data = tied[0].bias.data
        return tied

    want = model()
    torch.manual_seed(0)
    got = model()
    train(got, ours(got, place, "SGD", lr=0.01))
    train(want, torch.optim.SGD(want.parameters(), lr=0.01))
    assert_same_weights(got, want)


@everywhere
def test_ranks_collect_an_optimizer_at_different_times(place):
    old = twins(place)
    train(*old[0])
    if RANK == 0:
        del old
        gc.collect()
        time.sleep(0.25)  # Its engine tells the others, from a thread of its own.
    distributed.barrier()
    compare(train, place)


@everywhere
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loader_forks_its_workers(place):
    def script(model, optimizer):
        def collate(rows):
            gc.collect(0)
            return rows[0]

        train(model, optimizer, 1)
        for batch in torch.utils.data.DataLoader(
            range(2), num_workers=1, collate_fn=collate, multiprocessing_context="fork"
        ):
            optimizer.zero_grad()
            one_pass(model, optimizer, batch)
            optimizer.step()

    compare(script, place)
