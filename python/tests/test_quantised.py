import copy

import pytest
import torch
import zeroshard
from bitsandbytes import functional
from safetensors.torch import save_file
from torch import nn
from twins import assert_same_weights, mlp, train


def adapted():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(100, 320), nn.Linear(320, 3))
    model[0].requires_grad_(False)
    return model


def test_nf4_has_the_values_of_bitsandbytes(tmp_path):
    model, twin = adapted(), adapted()
    packed = functional.quantize_4bit(twin[0].weight, blocksize=64, quant_type="nf4")
    twin[0].weight.data = functional.dequantize_4bit(*packed)
    optimizer = zeroshard.AdamW(model[1].parameters())
    zeroshard.shard(model, optimizer, quantize="nf4")
    x = torch.randn(5, 100)
    assert torch.equal(model(x), twin(x))

    zeroshard.save(tmp_path, model, optimizer)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 100 * 320 * 1.5
    optimizer.add_param_group({"params": [nn.Parameter(torch.ones(1))]})
    optimizer.step()  # which takes a new engine
    assert torch.equal(model[0].weight, twin[0].weight)


def test_only_frozen_layers_are_quantised():
    model = mlp()
    with pytest.raises(ValueError, match=r"needs frozen nn\.Linear layers"):
        zeroshard.shard(model, zeroshard.AdamW(model.parameters()), quantize="nf4")


def test_frozen_weights_stay_in_their_file(tmp_path):
    file, twin, x = tmp_path / "a.safetensors", adapted().bfloat16(), torch.ones(100)
    save_file(twin.state_dict(), file)

    def filled():
        model = adapted()
        optimizer = zeroshard.AdamW(model[1].parameters())
        return zeroshard.shard(model, optimizer, weights=file), optimizer

    (model, _kept), (late, _also) = filled(), filled()
    assert torch.equal(model(x), twin.float()(x))
    model[0].weight.mul_(0.999)
    assert torch.equal(model[0].weight, twin[0].weight * 0.999)
    with file.open("ab") as changed:
        changed.write(b" ")
    with pytest.raises(zeroshard.Error, match=r"a\.safetensors: it has been written"):
        late(x)


def test_8_bit_state_goes_through_state_dicts():
    model = mlp()
    optimizer = zeroshard.AdamW8bit(model.parameters(), lr=1e-2)
    train(model, optimizer)
    state, twin, wide = copy.deepcopy(optimizer.state_dict()), mlp(), mlp()
    again = zeroshard.AdamW8bit(twin.parameters())
    stock = torch.optim.AdamW(wide.parameters())
    for other, own in ((twin, again), (wide, stock)):
        other.load_state_dict(model.state_dict())
        own.load_state_dict(copy.deepcopy(state))
    for pair in ((model, optimizer), (twin, again), (wide, stock)):
        train(*pair)
    assert_same_weights(model, twin, rtol=0, atol=0)
    assert_same_weights(model, wide, rtol=0, atol=1e-2)
    assert not torch.equal(next(model.parameters()), next(wide.parameters()))
    with pytest.raises(ValueError, match="AMSGrad"):
        zeroshard.AdamW8bit(mlp().parameters(), amsgrad=True)
