"""Lightning, Accelerate and TRL, stopped and resumed, beside their unbroken stock runs.

test_ranks.py runs this on two ranks too, where each wraps the model in DDP.
"""

import datasets
import lightning
import peft
import pytest
import torch
import transformers
import trl
import zeroshard
from accelerate import Accelerator
from launch import RANKS, shared, start
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset
from twins import assert_same_weights, mlp

HYPER = {"lr": 1e-3, "eps": 1e-4, "weight_decay": 0.1}
BOUND, STEPS, BREAK = 0.1, 4, 2


def optimizer_for(model, place):
    params = [param for param in model.parameters() if param.requires_grad]
    if place == "stock":
        return torch.optim.AdamW(params, **HYPER)
    optimizer = zeroshard.AdamW(params, **HYPER, memory="1MiB")
    if place == "sharded":
        zeroshard.shard(model, optimizer)
    return optimizer


def batches():
    """An epoch is BREAK steps, of two batches on each rank."""
    draws = torch.Generator().manual_seed(0)
    x = torch.randn(BREAK * 2 * RANKS * 4, 8, generator=draws)
    return DataLoader(TensorDataset(x, x[:, :2].sin()), batch_size=4)


def network(seed):
    torch.manual_seed(seed)
    return mlp().append(nn.BatchNorm1d(2))


class Regression(lightning.LightningModule):
    def __init__(self, place, seed):
        super().__init__()
        self.place, self.network = place, network(seed)

    def training_step(self, batch):
        assert isinstance(self.trainer.model, DistributedDataParallel) == (RANKS > 1)
        return nn.functional.mse_loss(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        optimizer = optimizer_for(self, self.place)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def with_lightning(place, folder, steps, resume):
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=RANKS,
        max_epochs=steps // BREAK,
        accumulate_grad_batches=2,
        gradient_clip_val=BOUND,
        enable_checkpointing=False,
        enable_progress_bar=False,
        logger=False,
    )
    model, file = Regression(place, seed=int(resume)), folder / "last.ckpt"
    trainer.fit(model, batches(), ckpt_path=file if resume else None)
    trainer.save_checkpoint(file)
    return model


def with_accelerate(place, folder, steps, resume):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = network(seed=int(resume))
    model, optimizer, loader = accelerator.prepare(
        model, optimizer_for(model, place), batches()
    )
    assert isinstance(model, DistributedDataParallel) == (RANKS > 1)
    if resume:
        accelerator.load_state(folder)
    for _ in range(resume, steps // BREAK):
        for x, y in loader:
            with accelerator.accumulate(model):
                accelerator.backward(nn.functional.mse_loss(model(x), y))
                if accelerator.sync_gradients:
                    assert (
                        accelerator.clip_grad_norm_(model.parameters(), BOUND) > BOUND
                    )
                optimizer.step()
                optimizer.zero_grad()
    accelerator.save_state(folder)
    if steps == BREAK:
        zeroshard.save(folder / "own", model, optimizer, "kept")
        assert zeroshard.load(folder / "own", model, optimizer) == "kept"
    return model


class StopAt(transformers.TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = state.global_step == self.step


def with_trl(place, folder, steps, resume, adapter=None):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, **sizes
    )
    rows = [
        {"prompt": f"Twice {n} is", "completion": f" {2 * n}" + "!" * (n % 3)}
        for n in range(16)
    ]
    arguments = trl.SFTConfig(
        str(folder),
        max_steps=STEPS,
        save_steps=BREAK,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        max_grad_norm=BOUND,
        use_cpu=True,
        bf16=False,
        disable_tqdm=True,
        report_to="none",
    )
    kind = torch.optim.AdamW if place == "stock" else zeroshard.AdamW
    trainer = trl.SFTTrainer(
        transformers.LlamaForCausalLM(config),
        arguments,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
        optimizer_cls_and_kwargs=(kind, dict(HYPER)),
        callbacks=[StopAt(steps)],
        peft_config=adapter,
    )
    if place == "sharded":
        zeroshard.shard(trainer.model, trainer.create_optimizer())
    trainer.train(resume_from_checkpoint=resume)
    assert isinstance(trainer.model_wrapped, DistributedDataParallel) == (RANKS > 1)
    return trainer.model


def with_trl_and_lora(*args, **options):
    return with_trl(*args, **options, adapter=peft.LoraConfig(task_type="CAUSAL_LM"))


@pytest.mark.parametrize(
    "run", [with_lightning, with_accelerate, with_trl, with_trl_and_lora]
)
def test_a_framework_trains_and_resumes_as_with_pytorchs_optimizer(run, tmp_path):
    start()
    folder = shared(tmp_path)
    want = run("stock", folder / "stock", STEPS, resume=False)
    for place in ("plain", "sharded"):
        halfway = run(place, folder / place, BREAK, resume=False)
        with pytest.raises(AssertionError):
            assert_same_weights(halfway, want)
        shared(None)  # Rank 0 has saved.
        got = run(place, folder / place, STEPS, resume=True)
        assert_same_weights(got, want)
        if place == "sharded":
            assert all(isinstance(p, zeroshard._proxy.Proxy) for p in got.parameters())
