"""Do what `zeroshard finetune --in-order` does, with transformers and torch.optim.

Usage: python scripts/finetune_reference.py --model NAME|DIR --data FILE
           --eval-data FILE --seq N --batch N --steps N [--quantize nf4]

Data is plain text, or JSON Lines of messages. The model may be a peft adapter, and
--steps 0 only scores it. It prints JSON: each step's loss and gradient norm, and the
eval_loss at the end.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

IGNORED = -100  # by cross_entropy

Tokenizer = Any  # transformers leaves most of its methods untyped
Sample = tuple[list[int], list[int]]  # tokens, and their labels before the shift


def windows(tokenizer: Tokenizer, text: str, end: int, seq: int) -> list[Sample]:
    """Cut a document into windows. One token alone predicts nothing."""
    ids = [*tokenizer(text.rstrip("\n"))["input_ids"], end]
    cuts = [ids[start : start + seq] for start in range(0, len(ids) - 1, seq)]
    return [(cut, cut) for cut in cuts]


def conversation(tokenizer: Tokenizer, line: str, seq: int) -> Sample:
    """Encode a row of messages, with labels on the assistant's replies alone."""
    messages = json.loads(line)["messages"]

    def encode(count: int, prompt: bool = False) -> list[int]:
        encoded = tokenizer.apply_chat_template(
            messages[:count], add_generation_prompt=prompt
        )
        return list(encoded["input_ids"])

    ids = encode(len(messages))
    labels = [IGNORED] * len(ids)
    for i, message in enumerate(messages):
        if message["role"] == "assistant":
            reply = slice(len(encode(i, prompt=True)), len(encode(i + 1)))
            labels[reply] = ids[reply]
    return ids[:seq], labels[:seq]


def read(model: str, path: Path, end: int, seq: int) -> list[Sample]:
    """Turn a file into samples, with a model's tokenizer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".jsonl":
        return [conversation(tokenizer, line, seq) for line in text.splitlines()]
    return windows(tokenizer, text, end, seq)


def load(name: str, quantize: str | None) -> nn.Module:
    """Load a model or an adapter in float32, with dropout off."""
    auto: Any = transformers.AutoModelForCausalLM
    options: dict[str, Any] = {"dtype": torch.float32}
    if quantize:
        quantisation: Any = transformers.BitsAndBytesConfig
        options["quantization_config"] = quantisation(
            load_in_4bit=True, bnb_4bit_quant_type=quantize
        )
    if Path(name, "adapter_config.json").exists():
        auto, options = peft.AutoPeftModelForCausalLM, options | {"is_trainable": True}
    model: nn.Module = auto.from_pretrained(name, **options)
    for layer in model.modules():
        # Or bitsandbytes would score in bfloat16, where the processor has it.
        vars(layer)["support_avx512bf16_for_cpu"] = False
    return model.eval()


def mean_loss(model: nn.Module, samples: list[Sample]) -> Tensor:
    """Return the mean over the predicted tokens of a batch, padded on the right."""

    def padded(rows: list[list[int]], padding: int) -> Tensor:
        return pad_sequence([torch.tensor(row) for row in rows], True, padding)

    logits = model(
        input_ids=padded([ids for ids, _ in samples], 0),
        attention_mask=padded([[1] * len(ids) for ids, _ in samples], 0),
    ).logits[:, :-1]
    labels = padded([labels[1:] for _, labels in samples], IGNORED)
    # In float32, PyTorch's softmax over a whole vocabulary puts GPT-2's gradients off
    # by up to 5e-4, which Adam makes into 1e-3 of the norm within ten steps.
    return functional.cross_entropy(logits.flatten(0, 1).double(), labels.flatten())


def main() -> None:
    """Train, score and print."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    for flag in ("--data", "--eval-data"):
        parser.add_argument(flag, type=Path, required=True)
    for flag in ("--seq", "--batch", "--steps"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--quantize")
    args = parser.parse_args()

    model: Any = load(args.model, args.quantize)
    end = model.config.eos_token_id
    samples = read(args.model, args.data, end, args.seq)
    params = [param for param in model.parameters() if param.requires_grad]
    optimizer = torch.optim.AdamW(params, 1e-4, fused=True)
    losses, norms = [], []
    for step in range(args.steps):
        loss = mean_loss(model, samples[step * args.batch : (step + 1) * args.batch])
        torch.autograd.backward(loss)
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(params, 1).item())
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        held = mean_loss(model, read(args.model, args.eval_data, end, args.seq)).item()
    print(json.dumps({"loss": losses, "grad_norm": norms, "eval_loss": held}))


if __name__ == "__main__":
    main()
