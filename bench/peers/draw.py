"""Write a model with random weights: like another, but for some sizes."""

from typing import Any

import transformers

from . import Job, job


def draw(job: Job) -> None:
    """Write its weights, configuration and tokenizer."""
    config = transformers.AutoConfig.from_pretrained(job["like"], **job["sizes"])
    auto: Any = transformers.AutoModelForCausalLM
    auto.from_config(config).save_pretrained(job["dir"], max_shard_size="2GB")
    transformers.AutoTokenizer.from_pretrained(job["like"]).save_pretrained(job["dir"])


draw(job())
