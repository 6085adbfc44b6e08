"""Whole training loops, step for step beside torch.optim.AdamW and clip_grad_norm_.

test_ranks.py runs them on two ranks too, where each has its own data.
"""

import pytest
import timm
import torch
import zeroshard
from history import Step, assert_same_history, copy_of
from launch import RANK, RANKS
from torch import distributed, nn
from torch.nn import functional

BOUND = 0.1


class Ours(zeroshard.AdamW):
    def __init__(self, model, sharded, **hyper):
        super().__init__(model.parameters(), max_grad_norm=BOUND, **hyper)
        if sharded:
            zeroshard.shard(model, self)
        self.model, self.history = model, [Step(copy_of(model))]

    def step(self, loss):
        super().step()
        self.history.append(Step(copy_of(self.model), loss.item(), self.grad_norm))


class Reference(torch.optim.AdamW):
    """Averages the gradient among the ranks, and clips it, in PyTorch alone.

    It keeps its own moments, but starts each step from the weights that ours did: an
    attack's sign(), like a ReLU, can make a large difference of one in the last bit.
    """

    def __init__(self, model, ours, **hyper):
        super().__init__(model.parameters(), **hyper)
        self.model, self.ours, self.history = model, ours, [Step(copy_of(model))]

    def step(self, loss):
        for param in self.model.parameters() if RANKS > 1 else []:
            distributed.all_reduce(param.grad.div_(RANKS))
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), BOUND).item()
        super().step()
        weights = self.ours.history[len(self.history)].weights
        self.history.append(Step(copy_of(self.model), loss.item(), norm))
        self.model.load_state_dict(weights, strict=False)


def fast_fgsm(make_optimizer):
    """One backward finds the attack, and another trains on it."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).train()
    optimizer, radius = make_optimizer(model, lr=1e-4), 8 / 255
    torch.manual_seed(RANK)
    for _ in range(3):
        images, labels = torch.rand(4, 3, 64, 64), torch.randint(1000, [4])
        delta = torch.empty_like(images).uniform_(-radius, radius).requires_grad_()
        functional.cross_entropy(model(images + delta), labels).backward()
        delta = (delta.detach() + 1.25 * radius * delta.grad.sign()).clamp(
            -radius, radius
        )
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(images + delta), labels)
        loss.backward()
        optimizer.step(loss)
    return [optimizer]


def gan(make_optimizer):
    """A Wasserstein GAN. Each model's loss leaves a gradient in the other too."""
    torch.manual_seed(0)
    generator = nn.Sequential(
        nn.Linear(8, 64),
        nn.Unflatten(1, (4, 4, 4)),
        nn.ReLU(),
        nn.ConvTranspose2d(4, 1, 4, stride=2, padding=1),
        nn.Tanh(),
    )
    critic = nn.Sequential(
        nn.Conv2d(1, 4, 4, stride=2, padding=1),
        nn.Flatten(),
        nn.LayerNorm(64),
        nn.LeakyReLU(0.2),
        nn.Linear(64, 1, bias=False),
    )

    def critic_loss():
        real, fake = torch.rand(6, 1, 8, 8), generator(torch.randn(6, 8))
        between = real.lerp(fake, torch.rand(6, 1, 1, 1))
        (slope,) = torch.autograd.grad(
            critic(between).sum(), between, create_graph=True
        )
        penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
        return critic(fake).mean() - critic(real).mean() + 10 * penalty

    def generator_loss():
        return -critic(generator(torch.randn(6, 8))).mean()

    players = [
        (model, loss, make_optimizer(model, lr=1e-3, betas=(0.5, 0.9)))
        for model, loss in [(critic, critic_loss), (generator, generator_loss)]
    ]
    torch.manual_seed(RANK)
    for model, loss_of, optimizer in players * 5:
        model.zero_grad()
        (loss := loss_of()).backward()
        optimizer.step(loss)
    return [optimizer for _, _, optimizer in players]


@pytest.mark.parametrize("sharded", [False, True], ids=["plain", "sharded"])
@pytest.mark.parametrize("loop", [fast_fgsm, gan])
def test_a_loop_matches_pytorch(loop, sharded):
    ours = iter(loop(lambda model, **hyper: Ours(model, sharded, **hyper)))
    for want in loop(lambda model, **hyper: Reference(model, next(ours), **hyper)):
        assert all(step.norm > BOUND for step in want.history[1:])
        assert_same_history(want.ours.history, want.history)
        # Adam's weights would hardly show a gradient that was not clipped.
        state = want.ours.state_dict()["state"]
        for index, moments in want.state_dict()["state"].items():
            for kind, values in moments.items():
                assert values.dist(state[index][kind]) < 1e-4 * values.norm()
