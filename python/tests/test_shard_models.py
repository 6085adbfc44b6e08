"""Sharded models of transformers, peft and timm. Two come from the Hugging Face hub."""

import copy

import accelerate
import peft
import pytest
import timm
import torch
import transformers
import zeroshard
from huggingface_hub import hf_hub_download
from transformers import AutoConfig, AutoModelForCausalLM
from twins import EXACT, assert_same_weights, in_engine

TOKENS = torch.tensor([[5, 17, 3, 42, 8]])


def llama():
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=64,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=2,
        tie_word_embeddings=True,
    )
    return AutoModelForCausalLM.from_config(config)


def empty(config):
    with accelerate.init_empty_weights():
        model = AutoModelForCausalLM.from_config(config)
    model.tie_weights()
    return model


def train(model, optimizer):
    for _ in range(2):
        optimizer.zero_grad()
        model(TOKENS, labels=TOKENS).loss.backward()
        optimizer.step()


def generate(model):
    return model.eval().generate(TOKENS, max_new_tokens=3, do_sample=False).tolist()


@pytest.mark.parametrize("name", ["", "model.safetensors.index.json"])
def test_from_many_files_to_generate_and_save_pretrained(tmp_path, name):
    want = llama()
    want.save_pretrained(folder := tmp_path / "in", max_shard_size="200KB")
    assert len([*folder.glob("*.safetensors")]) > 1
    got = empty(want.config)
    optimizer = zeroshard.SGD(got.parameters(), lr=0.1, memory="320KiB")
    train(zeroshard.shard(got, optimizer, weights=folder / name), optimizer)
    train(want, torch.optim.SGD(want.parameters(), lr=0.1))
    assert generate(got) == generate(want)
    got.save_pretrained(tmp_path / "out")
    assert_same_weights(AutoModelForCausalLM.from_pretrained(tmp_path / "out"), want)


def test_a_meta_buffer_that_no_file_holds_names_the_remedy(tmp_path):
    llama().save_pretrained(tmp_path)
    with torch.device("meta"):
        model = llama()
    with pytest.raises(ValueError, match=r"inv_freq.*init_empty_weights"):
        zeroshard.shard(model, zeroshard.SGD(model.parameters()), weights=tmp_path)


@pytest.mark.parametrize("base", ["loaded", "meta"])
def test_lora_on_a_frozen_sharded_base(tmp_path, base):
    def adapt(model):
        torch.manual_seed(1)
        return peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))

    def adapters(model):
        return [param for param in model.parameters() if param.requires_grad]

    (want := llama()).save_pretrained(tmp_path)
    if base == "loaded":
        got = adapt(copy.deepcopy(want))
        optimizer = zeroshard.SGD(adapters(got), 0.5, 0.1, memory="1MiB")
        zeroshard.shard(got, optimizer)
    else:
        got = empty(want.config).requires_grad_(False)
        optimizer = zeroshard.SGD(got.parameters(), 0.5, 0.1, memory="1MiB")
        got = adapt(zeroshard.shard(got, optimizer, weights=tmp_path))
        optimizer.add_param_group({"params": adapters(got)})
    want = adapt(want)
    train(want, torch.optim.SGD(adapters(want), 0.5, 0.1))
    train(got, optimizer)
    assert in_engine(got.get_input_embeddings().weight)
    assert len(optimizer.state) == len(adapters(want))
    got.save_pretrained(tmp_path / "adapter")
    base = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_same_weights(
        peft.PeftModel.from_pretrained(base, tmp_path / "adapter"), want
    )
    assert_same_weights(got.merge_and_unload(), want.merge_and_unload())


def test_distilgpt2():
    name = "distilbert/distilgpt2"
    want = AutoModelForCausalLM.from_pretrained(name)
    with torch.device("meta"):
        got = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(name))
    optimizer = zeroshard.AdamW(got.parameters(), memory="256MiB")
    zeroshard.shard(got, optimizer, weights=hf_hub_download(name, "model.safetensors"))
    with torch.no_grad():
        torch.testing.assert_close(got.eval()(TOKENS).logits, want(TOKENS).logits)
    assert optimizer.memory_stats()["peak_host_bytes"] <= 256 << 20


def test_resnet18():
    name = "resnet18.a1_in1k"
    with torch.device("meta"):
        got = timm.create_model(name)
    file = hf_hub_download(f"timm/{name}", "model.safetensors")
    zeroshard.shard(got, zeroshard.SGD(got.parameters(), memory="16MiB"), weights=file)
    want, images = timm.create_model(name, pretrained=True), torch.rand(2, 3, 32, 32)
    assert_same_weights(got, want, **EXACT)
    torch.testing.assert_close(got(images), want(images))


def test_a_peft_model_on_the_meta_device_is_filled_and_its_adapters_started(tmp_path):
    def adapt(model, **options):
        targets = {"target_modules": ["q_proj", "up_proj"], "modules_to_save": ["norm"]}
        return peft.get_peft_model(model, peft.LoraConfig(**targets, **options))

    def trained(model):
        return {n: p for n, p in model.named_parameters() if p.requires_grad}

    (want := llama()).save_pretrained(tmp_path)
    got = adapt(empty(want.config))
    optimizer = zeroshard.SGD(trained(got).values(), lr=0.5, memory="1MiB")
    zeroshard.shard(got, optimizer, weights=tmp_path)
    torch.testing.assert_close(got(TOKENS).logits, want(TOKENS).logits)
    first = {n: p for n, p in trained(got).items() if "lora_A" in n}
    assert all(0.03 < p.std() < 0.1 for p in first.values())
    (want := adapt(want)).load_state_dict(first, strict=False)
    train(got, optimizer)
    train(want, torch.optim.SGD(trained(want).values(), lr=0.5))
    assert_same_weights(got, want)

    dora = adapt(empty(want.config), use_dora=True)
    with pytest.raises(ValueError, match="shard the model first"):
        zeroshard.shard(dora, zeroshard.SGD(trained(dora).values()), weights=tmp_path)
