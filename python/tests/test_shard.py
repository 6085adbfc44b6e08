"""Filling a model from safetensors, as it is sharded."""

import copy
import json
import subprocess
import sys
import textwrap

import pytest
import torch
import zeroshard
from safetensors.torch import save_file, save_model
from torch import nn
from twins import EXACT, assert_same_weights, compare, loss_of, mlp, ours, train


class Mixed(nn.Module):
    """It has ties, and tensors of types that the engine does not keep."""

    def __init__(self):
        super().__init__()
        self.body, self.norm = mlp(), nn.BatchNorm1d(2)
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2)
        self.second.weight = self.first.weight
        self.codes = nn.Parameter(torch.randint(99, (3,)), requires_grad=False)
        self.register_buffer("order", torch.randint(2**60, (2, 3)))
        self.register_buffer("mask", torch.rand(40) < 0.5)
        self.register_buffer("fine", torch.rand(2, dtype=torch.float64))
        self.register_buffer("nothing", torch.empty(0, 2))

    def forward(self, x):
        return self.second(self.first(self.norm(self.body(x))))


def filled(model, weights, memory="320KiB", **where):
    params = [param for param in model.parameters() if param.requires_grad]
    optimizer = zeroshard.AdamW(params, memory=memory)
    assert zeroshard.shard(model, optimizer, weights=weights, **where) is model
    return optimizer


@pytest.mark.parametrize("start", ["meta", "cpu"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_filled_model_trains_like_a_loaded_one(tmp_path, start, dtype):
    want = Mixed()
    loss_of(want)  # for its running statistics
    save_model(want, file := tmp_path / "weights é.st")
    with torch.device(start):
        got = Mixed().to(dtype)
    optimizer = filled(got, file, device="cpu")
    assert_same_weights(got, want.to(dtype), **EXACT)
    assert got.second.weight is got.first.weight
    train(got, optimizer)
    assert optimizer.memory_stats()["disk_read_bytes"] > 0
    if dtype == torch.float32:  # Otherwise the file has given the masters finer values.
        floats = filter(torch.is_floating_point, want.parameters())
        train(want, ours(want, "plain", params=floats))
        assert_same_weights(got, want, **EXACT)


def test_tensors_that_the_file_lacks_keep_their_values(tmp_path):
    want, got = mlp(), mlp()
    save_file(want[:3].state_dict(), tmp_path / "model.safetensors")
    want[4] = copy.deepcopy(got[4])
    with pytest.warns(UserWarning, match=r"lacks 2 .*'4\.weight'"):
        filled(got, tmp_path)
    assert_same_weights(got, want, **EXACT)


def test_an_index_is_followed_though_another_model_lies_beside_it(tmp_path):
    save_model(mlp(), tmp_path / "model.safetensors")
    save_model(want := mlp(), tmp_path / "part.safetensors")
    files = dict.fromkeys(want.state_dict(), "part.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": files}))
    filled(got := mlp(), index)
    assert_same_weights(got, want, **EXACT)


def changed(change):
    def write(file):
        save_model(Mixed(), file)
        file.write_bytes(change(file.read_bytes()))

    return write


def replaced(name, values):
    def write(file):
        state = {k: v.clone() for k, v in Mixed().state_dict().items()}
        state |= {"norm.running_mean": torch.ones(2), name: values}
        save_file(state, file)

    return write


@pytest.mark.parametrize(
    ("write", "error", "words"),
    [
        (lambda file: None, FileNotFoundError, "model.safetensors"),
        (changed(lambda data: data[:-1]), zeroshard.Error, "cut short"),
        (lambda file: torch.save({}, file), zeroshard.Error, "PyTorch pickle"),
        (lambda file: save_model(mlp(), file), ValueError, r"none.*'0\.bias'.*'body"),
        (replaced("first.bias", torch.ones(3)), ValueError, r"shape \[3\] in"),
        (replaced("mask", torch.ones(1)), ValueError, r"shape \[1\] in"),
        (replaced("first.bias", torch.ones(2).int()), zeroshard.Error, "type I32"),
    ],
)
def test_a_wrong_file_is_refused_and_nothing_changes(tmp_path, write, error, words):
    write(tmp_path / "model.safetensors")
    model = Mixed()
    before, optimizer = copy.deepcopy(model), zeroshard.SGD(model.body.parameters())
    with pytest.raises(error, match=words):
        zeroshard.shard(model, optimizer, weights=tmp_path)
    assert_same_weights(model, before, **EXACT)
    assert_same_weights(zeroshard.shard(model, optimizer), before, **EXACT)


def test_a_meta_tensor_needs_values(tmp_path):
    save_file(mlp()[:3].state_dict(), tmp_path / "model.safetensors")
    with torch.device("meta"):
        model = mlp()
    optimizer = zeroshard.SGD(model.parameters())
    with pytest.raises(ValueError, match=r"'0\.weight' is on the meta.*no weights"):
        zeroshard.shard(model, optimizer)
    with pytest.raises(ValueError, match=r"'4\.weight' is on the meta.*lacks it"):
        zeroshard.shard(model, optimizer, weights=tmp_path)


def test_wrong_arguments_are_refused():
    model = mlp()
    with pytest.raises(TypeError, match="zeroshard optimizer"):
        zeroshard.shard(model, torch.optim.SGD(model.parameters()))
    with pytest.raises(ValueError, match="none of the model's parameters"):
        zeroshard.shard(model, zeroshard.SGD(mlp().parameters()))
    optimizer = zeroshard.SGD(model.parameters())
    with pytest.raises(RuntimeError, match="device string: gpu"):
        zeroshard.shard(model, optimizer, device="gpu")
    zeroshard.shard(model, optimizer)
    with pytest.raises(ValueError, match="sharded already"):
        zeroshard.shard(model, optimizer)


@pytest.mark.parametrize("place", ["capped", "sharded-capped"])
def test_a_compiled_model_trains(place):
    def script(model, optimizer):
        train(torch.compile(model, backend="aot_eager"), optimizer)

    compare(script, place)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_filled_model_is_never_whole_in_memory(tmp_path):
    weights = {f"{i}.weight": torch.full((512, 512), 2.0**-9) for i in range(192)}
    save_file(weights, tmp_path / "model.safetensors")  # 192 MiB
    script = """
        import sys, torch, zeroshard
        from torch import nn

        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

        with torch.device("meta"):
            model = nn.Sequential(*(nn.Linear(512, 512, False) for _ in range(192)))
        optimizer = zeroshard.SGD(model.parameters(), memory="16MiB")
        before = peak()
        zeroshard.shard(model, optimizer, weights=sys.argv[1])
        (loss := model(torch.ones(512)).sum()).backward()
        optimizer.step()
        print(loss.item(), (peak() - before) / 1024)
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path]
    loss, grown = map(float, subprocess.check_output(command).split())
    assert loss == 512 and grown < 96
