"""The configurations and errors that PyTorch tests its own optimizers with."""

import copy

import pytest
import torch
import zeroshard
from torch import nn
from torch.testing._internal.common_optimizers import (
    OptimizerErrorEnum,
    _get_optim_inputs_including_global_cliquey_kwargs,
    optim_db,
)
from twins import compare, loss_of

INFOS = {i.optim_cls.__name__: i for i in optim_db}
INFOS = {name: INFOS[name] for name in ("SGD", "Adam", "AdamW")}
LACKING = "capturable", "differentiable"
CASES = [
    pytest.param(name, case.kwargs, id=f"{name}-{case.desc}")
    for name, info in INFOS.items()
    for case in _get_optim_inputs_including_global_cliquey_kwargs(
        "cpu", torch.float32, info
    )
    if not any(map(case.kwargs.get, LACKING))
]
ERRORS = [
    pytest.param(name, case, id=f"{name}-{case.optimizer_error_input.desc}")
    for name, info in INFOS.items()
    for case in info.optim_error_inputs_func("cpu", torch.float32)
    if "capturable" not in case.optimizer_error_input.kwargs
]


def small():
    return nn.Sequential(nn.Linear(8, 5), nn.Tanh(), nn.Linear(5, 2))


@pytest.mark.parametrize("place", ["plain", "sharded"])
@pytest.mark.parametrize(("kind", "options"), CASES)
def test_a_configuration_trains_and_resumes_as_in_pytorch(place, kind, options):
    def script(model, optimizer):
        for step in range(6):
            optimizer.zero_grad()
            loss_of(model, step).backward()
            optimizer.step()
            if step == 2:
                optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        return optimizer.state_dict()["state"]

    compare(script, place, kind, small, **{"lr": 1e-3} | options)


@pytest.mark.parametrize(("kind", "case"), ERRORS)
def test_an_error_is_pytorchs(kind, case):
    given = case.optimizer_error_input
    params = small().parameters() if given.params is None else given.params
    assert case.error_on == OptimizerErrorEnum.CONSTRUCTION_ERROR
    expect = pytest.warns if issubclass(case.error_type, Warning) else pytest.raises
    with expect(case.error_type, match=case.error_regex):
        getattr(zeroshard, kind)(params, **given.kwargs)
