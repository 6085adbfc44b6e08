"""transformers' Trainer over zeroshard's optimizers, on any number of ranks."""

from pathlib import Path
from typing import Any, NoReturn

import torch
import transformers
from torch import nn
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME
from transformers.training_args import OptimizerNames

from ._checkpoint import load, save
from ._library import Error
from ._optimizer import Optimizer, inside
from ._rules import Adam, AdamW, AdamW8bit

_8_BIT = "adamw_8bit", "adamw_bnb_8bit", "adamw_torch_8bit", "paged_adamw_8bit"

__all__ = ["Trainer"]

_FOLDER = "zeroshard"  # within each of Trainer's checkpoints


def resume_with_this_trainer() -> NoReturn:
    """Stop the stock Trainer. If it has not imported this, its error has the name."""
    raise Error(
        "this checkpoint's optimizer state is in its folder 'zeroshard', which the"
        " stock Trainer cannot read: resume with zeroshard.trainer.Trainer"
    )


class _Signpost:
    """What a checkpoint has in place of the stock optimizer's state."""

    def __reduce__(self) -> tuple[Any, ...]:
        return resume_with_this_trainer, ()


torch.serialization.add_safe_globals([resume_with_this_trainer])


class Trainer(transformers.Trainer):
    """Takes the arguments of `transformers.Trainer`.

    Its optimizer is a zeroshard one, from `optimizers` or `optimizer_cls_and_kwargs`,
    or else an AdamW. That averages the gradient, clips it at `args.max_grad_norm`, and
    writes its own checkpoints. To shard the weights too, before `train`:

        zeroshard.shard(trainer.model, trainer.create_optimizer())
    """

    # Trainer has set them before any method here needs them.
    model: nn.Module
    lr_scheduler: Any

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        if self.is_deepspeed_enabled or self.is_fsdp_enabled:
            raise ValueError("zeroshard replaces DeepSpeed and FSDP: turn those off")
        backward = self.accelerator.backward
        self.accelerator.backward = lambda loss, **options: backward(
            self._ours().scale(loss), **options
        )

    def create_optimizer(self, model: nn.Module | None = None) -> Optimizer:
        """Return the zeroshard optimizer, which is made if there is none."""
        model = self.model if model is None else model
        if self.optimizer is None:
            self.optimizer = self._make_optimizer(model)
        optimizer, bound = self._ours(), self.args.max_grad_norm
        resources = optimizer._link.resources
        if resources.group.size != self.args.world_size:
            raise ValueError(
                f"the optimizer has {resources.group.size} ranks, and Trainer"
                f" {self.args.world_size}: on CPUs, set use_cpu=True in its arguments"
            )
        if bound > 0:
            if optimizer.max_grad_norm not in (None, bound):
                raise ValueError(
                    f"max_grad_norm is {optimizer.max_grad_norm} in the optimizer, and"
                    f" {bound} in Trainer's arguments: set it only in the arguments"
                )
            optimizer.max_grad_norm = bound
        return optimizer

    def _make_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        args, optim = self.args, OptimizerNames(self.args.optim).value
        named = AdamW if optim.startswith("adamw_torch") else None
        if optim in _8_BIT:
            named = AdamW8bit
        kind, given = self.optimizer_cls_and_kwargs or (named, {})
        if kind is None:
            raise ValueError(
                f"zeroshard has no optim={optim!r}:"
                " give one of its optimizers as optimizer_cls_and_kwargs"
            )
        options: dict[str, Any] = {
            "lr": args.learning_rate,
            "weight_decay": args.weight_decay,
        }
        if issubclass(kind, Adam):
            betas = args.adam_beta1, args.adam_beta2
            options |= {"betas": betas, "eps": args.adam_epsilon}
        # The groups are the stock Trainer's, even if empty, so its checkpoints fit.
        decayed = set(self.get_decay_parameter_names(model))
        trained = {n: p for n, p in model.named_parameters() if p.requires_grad}
        groups: list[dict[str, Any]] = []
        for decays in (True, False):
            names = [name for name in trained if (name in decayed) == decays]
            groups.append({"params": [trained[n] for n in names], "param_names": names})
        groups[1]["weight_decay"] = 0.0
        return kind(groups, **options | given)

    def _ours(self) -> Optimizer:
        return inside(self.optimizer, "Trainer")

    def _clip_grad_norm(self, model: nn.Module) -> None:
        """Leave it to the step."""

    def _get_grad_norm(self, model: nn.Module, grad_norm: None = None) -> float:
        self.accelerator.unscale_gradients()
        return self._ours().compute_grad_norm()

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        extra = {"scheduler": self.lr_scheduler.state_dict()}
        save(Path(output_dir, _FOLDER), self.model, self._ours(), extra)
        if self.args.should_save:  # With either missing, the stock one starts afresh.
            torch.save(_Signpost(), Path(output_dir, OPTIMIZER_NAME))
            torch.save(extra["scheduler"], Path(output_dir, SCHEDULER_NAME))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint is None:
            return
        if (folder := Path(checkpoint, _FOLDER)).is_dir():
            schedule = load(folder, self.model, self._ours())["scheduler"]
        elif (file := Path(checkpoint, OPTIMIZER_NAME)).is_file():
            # The stock Trainer wrote it, and would read it whole onto each device.
            state = torch.load(file, "cpu", weights_only=True, mmap=True)
            self._ours().load_state_dict(state)
            schedule = torch.load(file.with_name(SCHEDULER_NAME), weights_only=True)
        else:  # It was saved with save_only_model.
            return
        self.lr_scheduler.load_state_dict(schedule)
