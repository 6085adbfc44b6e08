"""Write tiny language models, and what transformers makes of them, for the tests.

Usage: python scripts/lm_fixtures.py

Each variant is a folder under internal/model/lm/testdata, as save_pretrained leaves it,
with an expected.json. The variants named *-lora are peft adapters of another one.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

TESTDATA = Path(__file__).resolve().parent.parent / "internal/model/lm" / "testdata"
STEPS, RATE, LENGTHS, COMPLETION = 10, 3e-3, (12, 9, 5, 12), 8
PAD, IGNORED = 2, -1

COMMON = {"vocab_size": 300, "bos_token_id": 1, "eos_token_id": PAD}
GPT2 = COMMON | {
    "model_type": "gpt2",
    "n_embd": 16,
    "n_head": 2,
    "n_layer": 2,
    "n_positions": 64,
    "attn_pdrop": 0.0,
    "embd_pdrop": 0.0,
    "resid_pdrop": 0.0,
}
LLAMA = COMMON | {
    "model_type": "llama",
    "hidden_size": 16,
    "intermediate_size": 40,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 64,
}
GROUPED = LLAMA | {"num_attention_heads": 4, "tie_word_embeddings": True}
MODELS: dict[str, dict[str, Any]] = {
    "gpt2": GPT2,
    "gpt2-options": GPT2
    | {
        "activation_function": "gelu",
        "layer_norm_epsilon": 0.01,
        "n_inner": 24,
        "scale_attn_by_inverse_layer_idx": True,
        "tie_word_embeddings": False,
    },
    "gpt2-tiles": GPT2
    | {
        "vocab_size": 2100,
        "n_embd": 8,
        "activation_function": "relu",
        "scale_attn_weights": False,
    },
    "llama": LLAMA,
    "llama-gqa": GROUPED | {"pad_token_id": PAD, "rms_norm_eps": 0.01},
    "llama-bias": GROUPED | {"attention_bias": True, "mlp_bias": True},
    "llama3": GROUPED
    | {
        "head_dim": 16,
        "eos_token_id": [PAD, 7],
        # One frequency is kept, one is blended, and the others are slowed.
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 500.0,
            "factor": 8.0,
            "low_freq_factor": 1.5,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        },
    },
    "llama-bfloat16": GROUPED,
    "llama-shards": LLAMA | {"num_key_value_heads": 1},
    "mistral": GROUPED | {"model_type": "mistral", "sliding_window": None},
    "qwen2": GROUPED | {"model_type": "qwen2", "rope_theta": 1e6},
    "qwen3": GROUPED | {"model_type": "qwen3", "head_dim": 8},
}
ADAPTERS: dict[str, dict[str, Any]] = {
    "gpt2": {"target_modules": ["c_attn", "c_proj", "c_fc"], "fan_in_fan_out": True},
    "llama": {"target_modules": r".*\.(q|v|down)_proj", "use_rslora": True},
}


def scramble(model: nn.Module) -> None:
    """Move the trainable weights far from where they start, so that each matters."""
    with torch.no_grad():
        for param in model.parameters():
            if param.requires_grad:
                param.add_(0.25 * torch.randn_like(param))


def make_batch(vocab: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return right-padded tokens, their mask, and labels that skip a prompt."""
    text = torch.randint(vocab, (len(LENGTHS), max(LENGTHS) + 1))
    text[:, 3] = PAD  # an end token within the text, as between two documents
    mask = torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]
    labels = text[:, 1:].masked_fill(~mask, IGNORED)
    labels[::2, :2] = IGNORED
    return text[:, :-1].masked_fill(~mask, PAD), mask, labels


def complete(model: nn.Module, prompt: list[int]) -> list[int]:
    """Return the tokens that greedy search adds to a prompt."""
    tokens = list(prompt)
    for _ in range(COMPLETION):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def record(model: nn.Module, vocab: int, folder: Path) -> None:
    """Write a completion, and then the loss and the norm of each step."""
    prompt = torch.randint(vocab, (5,)).tolist()
    completion = complete(model, prompt)
    params = [param for param in model.parameters() if param.requires_grad]
    optimizer = torch.optim.AdamW(params, RATE)
    batches = [make_batch(vocab) for _ in range(2)]
    losses, norms = [], []
    for step in range(STEPS):
        tokens, mask, labels = batches[step % len(batches)]
        logits = model(tokens, attention_mask=mask.long()).logits.flatten(0, 1)
        loss = functional.cross_entropy(logits, labels.flatten(), ignore_index=IGNORED)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(params, 1).item())
        optimizer.step()
    expected = {
        "prompt": prompt,
        "completion": completion,
        "rate": RATE,
        "batches": [
            {
                "rows": len(LENGTHS),
                "len": max(LENGTHS),
                "tokens": tokens.flatten().tolist(),
                "labels": labels.flatten().tolist(),
            }
            for tokens, _, labels in batches
        ],
        "losses": losses,
        "norms": norms,
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def load(name: str) -> transformers.PreTrainedModel:
    """Read a variant back in float32."""
    auto = transformers.AutoModelForCausalLM
    return auto.from_pretrained(TESTDATA / name, dtype=torch.float32)


def write_model(name: str, settings: dict[str, Any]) -> None:
    """Write one variant."""
    auto: Any = transformers.AutoModelForCausalLM
    model = auto.from_config(transformers.AutoConfig.for_model(**settings))
    scramble(model)
    model.to(torch.bfloat16 if name.endswith("bfloat16") else torch.float32)
    shard = "24KB" if name.endswith("shards") else "1GB"
    model.save_pretrained(TESTDATA / name, max_shard_size=shard)
    (TESTDATA / name / "generation_config.json").unlink()
    record(load(name), settings["vocab_size"], TESTDATA / name)


def write_adapter(base: str, settings: dict[str, Any]) -> None:
    """Write an adapter of a variant, which it names by a path from its own folder."""
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=6, **settings)
    model = peft.get_peft_model(load(base), config)
    scramble(model)
    config.base_model_name_or_path = f"../{base}"
    if isinstance(config.target_modules, set):
        config.target_modules = sorted(config.target_modules)
    folder = TESTDATA / f"{base}-lora"
    model.save_pretrained(str(folder), save_embedding_layers=False)
    (folder / "README.md").unlink()
    record(model, MODELS[base]["vocab_size"], folder)


def main() -> None:
    """Write every variant afresh."""
    torch.set_num_threads(1)
    for name in [*MODELS, *(f"{base}-lora" for base in ADAPTERS)]:
        shutil.rmtree(TESTDATA / name, ignore_errors=True)
    for name, settings in MODELS.items():
        torch.manual_seed(0)
        write_model(name, settings)
    for base, settings in ADAPTERS.items():
        torch.manual_seed(0)
        write_adapter(base, settings)


if __name__ == "__main__":
    main()
