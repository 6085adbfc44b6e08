"""Train LoRA adapters with transformers and peft on chats, and log each step."""

import json
from collections.abc import Callable
from itertools import batched
from typing import Any

import peft
import torch
import transformers
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from . import Job, job

IGNORED = -100
Example = tuple[Tensor, int]
"""A chat's tokens, and how many come before its reply."""


def example(encode: Callable[..., Any], messages: list[dict[str, str]]) -> Example:
    """Encode a chat of one question and its reply."""
    prompt = encode(messages[:-1], add_generation_prompt=True)["input_ids"]
    return torch.tensor(encode(messages)["input_ids"]), len(prompt)


def alone(model: torch.nn.Module, examples: list[Example]) -> float:
    """Take the chats one at a time, with logits only where there is a loss."""
    count, total = sum(len(ids) - prompt for ids, prompt in examples), 0.0
    for ids, prompt in examples:
        keep = len(ids) - prompt
        logits = model(ids[None, :-1], logits_to_keep=keep, use_cache=False).logits
        loss = cross_entropy(logits[0], ids[prompt:], reduction="sum") / count
        torch.autograd.backward(loss)
        total += loss.item()
    return total


def padded(model: torch.nn.Module, examples: list[Example]) -> float:
    """Take the chats together. Padding on the right needs no mask."""
    tokens = pad_sequence([ids for ids, _ in examples], batch_first=True)
    labels = torch.full_like(tokens, IGNORED)
    for row, (ids, prompt) in enumerate(examples):
        labels[row, prompt : len(ids)] = ids[prompt:]
    loss = model(tokens, labels=labels, use_cache=False).loss
    torch.autograd.backward(loss)
    return float(loss.item())


def main(job: Job) -> None:
    """Take the job's steps."""
    auto: Any = transformers
    auto.logging.set_verbosity_error()
    auto.logging.disable_progress_bar()
    encode = auto.AutoTokenizer.from_pretrained(job["model"]).apply_chat_template
    base = auto.AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)
    config = peft.LoraConfig(r=job["rank"], target_modules="all-linear")
    model = peft.get_peft_model(base, config).train()
    trained = [param for param in model.parameters() if param.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    with open(job["data"]) as rows:
        examples = [example(encode, json.loads(row)["messages"]) for row in rows]
    backward = {"alone": alone, "padded": padded}[job["batching"]]
    with open(job["log"], "w") as log:
        for batch in batched(examples[: job["steps"] * job["batch"]], job["batch"]):
            loss = backward(model, list(batch))
            torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            print(json.dumps({"loss": loss}), file=log, flush=True)


if __name__ == "__main__":
    main(job())
