"""The record of a training run, to be compared with another's."""

from typing import NamedTuple

import pytest


class Step(NamedTuple):
    """A history's first has only the weights that training starts from."""

    weights: dict
    loss: float | None = None
    norm: float | None = None


def copy_of(model):
    return {name: param.detach().clone() for name, param in model.named_parameters()}


def assert_same_history(got, want):
    """A weight's error is measured against how far training has moved it."""
    assert len(got) == len(want)
    for number in range(1, len(want)):
        step, expected = got[number], want[number]
        assert step.loss == pytest.approx(expected.loss, rel=1e-5), number
        # clip_grad_norm_ adds squares up in float32.
        assert step.norm == pytest.approx(expected.norm, rel=2e-4), number
        for name, values in expected.weights.items():
            moved = values.dist(want[0].weights[name])
            assert values.dist(step.weights[name]) <= 1e-3 * moved, (number, name)
