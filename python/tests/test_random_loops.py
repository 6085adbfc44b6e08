"""Loops drawn at random give torch.optim's weights.

test_ranks.py runs this on two ranks too, where each has its own data.
To search further, set ZEROSHARD_LOOPS to a larger number.
"""

import copy
import os
import random

import pytest
import torch
import zeroshard
from launch import RANK, RANKS, shared
from torch import nn
from twins import loss_of

LOOPS = int(os.environ.get("ZEROSHARD_LOOPS", 120 if RANKS == 1 else 24))
RULES = [
    ("SGD", {"lr": 0.02, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.01, "momentum": 0.9, "dampening": 0.2}),
    # A large eps keeps Adam from magnifying the rounding of a gradient near zero.
    ("AdamW", {"lr": 0.01, "eps": 0.01}),
    ("Adam", {"lr": 0.01, "eps": 0.01, "amsgrad": True, "maximize": True}),
]


class Loop:
    """A model and its optimizer. Each public method is an operation."""

    def __init__(self, seed, folder, ours):
        self.draw, self.folder, self.ours = random.Random(seed), folder, ours
        self.kind, self.hyper = self.draw.choice(RULES)
        self.sharded = seed % 2 == 1
        self.options = {
            "memory": self.draw.choice([None, "320KiB"]),
            "stage": self.draw.choice([1, 2]),
            "loss_scale": self.draw.choice([1, 1, 64, "dynamic"]),
        }
        self.seen = []
        self._start()
        self.averages = [p.detach().clone() for p in self.params]

    def _start(self):
        torch.manual_seed(self.draw.randrange(99))
        layers = nn.Linear(8, 200), nn.Tanh(), nn.Linear(200, 200), nn.Linear(200, 2)
        self.model = nn.Sequential(*layers)
        self.params = list(self.model.parameters())
        kit, options = (zeroshard, self.options) if self.ours else (torch.optim, {})
        self.optimizer = getattr(kit, self.kind)(self.params, **self.hyper, **options)
        if self.ours and self.sharded:
            zeroshard.shard(self.model, self.optimizer)
        self.optimizer.zero_grad()

    def _some(self):
        return self.draw.sample(self.params, self.draw.randint(1, len(self.params)))

    def _with_grads(self):
        return [param for param in self._some() if param.grad is not None]

    def backward(self):
        batch, scales = self.draw.randrange(99), self.draw.random() < 0.7
        parts = [self.model[: self.draw.choice([1, 3, 4, 4])] for _ in range(RANKS)]

        def loss(rank):
            return loss_of(parts[rank], batch + rank) / 100

        if self.ours:
            (self.optimizer.scale(loss(RANK)) if scales else loss(RANK)).backward()
        else:
            (sum(map(loss, range(RANKS))) / RANKS).backward()

    def step(self):
        self.optimizer.step()

    def clear(self):
        owner = self.draw.choice([self.optimizer, self.model, self.model[2]])
        owner.zero_grad(set_to_none=self.draw.random() < 0.6)

    def clip(self):
        if self.draw.random() < 0.7:
            self.seen.append(nn.utils.clip_grad_norm_(self.params, 0.1))
        elif params := self._with_grads():
            nn.utils.clip_grad_value_(params, 0.01, foreach=True)

    def edit_gradient(self):
        for param in self._with_grads():
            match self.draw.randrange(5):
                case 0:
                    param.grad = param.grad * 0.5
                case 1:
                    param.grad.data = param.grad.data + 0.01
                case 2:
                    param.grad[:1] = 0.02
                case 3:
                    param.grad.numpy()[...] *= -1
                case 4:
                    param.grad = None

    def perturb_and_restore(self):
        backups = [(param, param.data.clone()) for param in self._with_grads()]
        for param, _ in backups:
            param.data.add_(param.grad, alpha=0.1)
        self.backward()
        for param, backup in backups:
            if self.draw.random() < 0.5:
                param.data = backup
            else:
                param.data.copy_(backup)

    def swap(self):
        for param, average in zip(self.params, self.averages, strict=True):
            average.lerp_(param.detach(), 0.5)
            param.data, average.data = average.data, param.data

    def edit_weights(self):
        self.draw.choice([*self.model.state_dict().values()]).mul_(0.9)

    def edit_state(self):
        for param in self._some():
            state = self.optimizer.state[param]
            if self.draw.random() < 0.2:
                del self.optimizer.state[param]
            for kind in sorted(state):
                match self.draw.randrange(4):
                    case 0:
                        state[kind].zero_()
                    case 1:
                        state[kind] = state[kind] * 2

    def save_and_load(self):
        self.optimizer.zero_grad()
        model, optimizer = self.model, self.optimizer
        states = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
        self.sharded = self.draw.random() < 0.5
        self._start()
        if self.draw.random() < 0.5 and self.ours:
            zeroshard.save(self.folder, model, optimizer)
            zeroshard.load(self.folder, self.model, self.optimizer)
        else:
            self.model.load_state_dict(states[0])
            self.optimizer.load_state_dict(states[1])

    def _run(self):
        operations = [name for name in vars(Loop) if not name.startswith("_")]
        names = self.draw.choices(operations + ["backward", "step"] * 3, k=24)
        for name in [*names, "backward", "step"]:
            getattr(self, name)()
        grads = [param.grad for param in self.params]
        return self.model.state_dict(), grads, self.averages, self.seen


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(LOOPS))
def test_a_random_loop_gives_pytorchs_weights(seed, tmp_path):
    got, want = (Loop(seed, shared(tmp_path), ours)._run() for ours in (True, False))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)
