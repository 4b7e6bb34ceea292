"""The training loop, on Lightning."""

import logging
import math
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

import lightning
import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from torch import Tensor
from torch.utils.data import DataLoader

from isp.utils.rng import derive_seed
from isp.utils.types import ProgressCallback
from learned.models.encoding import save
from learned.training.config import TrainingConfig
from learned.training.history import ValidationRecord, select_best_record, write_history_csv
from learned.training.losses import Loss
from learned.training.run_directory import TrainingDirectory
from learned.training.tasks.base import TrainingTask

VALIDATION_COUNT = 12
MAX_VALIDATION_INTERVAL_SECONDS = 300
# Of a time budget, so that a large network is validated less often.
MAX_VALIDATION_TIME_FRACTION = 0.08
CHECKPOINT_INTERVAL_SECONDS = 20
WARMUP_FRACTION = 0.02
MAX_GRADIENT_NORM = 1.0
MAX_WORKER_COUNT = 4
PROGRESS_TOTAL = 1000

# Keys in stored checkpoints. Changing one stops unfinished runs from resuming.
TRAINER_STATE_KEY = "run"
TASK_STATE_KEY = "tutor"
LR_SCALE_KEY = "share"  # In each of the optimiser's parameter groups.


@dataclass
class TrainerState:
    """The progress of a run.

    Attributes:
        seconds: The elapsed time, including `validation_seconds`.
        losses: The loss of each step since the last validation.
    """

    step: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    losses: list[float] = field(default_factory=list)
    history: list[ValidationRecord] = field(default_factory=list)

    def to_checkpoint(self) -> dict[str, Any]:
        """Return the stored form, in the built-in types that `weights_only` can load."""
        return {
            "step": self.step,
            "seconds": self.seconds,
            "validating": self.validation_seconds,
            "losses": self.losses,
            "points": [tuple(record) for record in self.history],
        }

    @classmethod
    def from_checkpoint(cls, fields: dict[str, Any]) -> Self:
        """Invert `to_checkpoint`."""
        return cls(
            step=fields["step"],
            seconds=fields["seconds"],
            validation_seconds=fields["validating"],
            losses=fields["losses"],
            history=[ValidationRecord(*values) for values in fields["points"]],
        )


class Trainer(lightning.LightningModule):
    """Optimises a task, scheduling the learning rate and validation by the fraction of the budget.

    The attribute names `model` and `loss` are prefixes of the checkpoint's weight keys.
    """

    def __init__(
        self,
        task: TrainingTask,
        loss: Loss,
        config: TrainingConfig,
        directory: TrainingDirectory,
        csv_path: Path,
        progress: ProgressCallback | None,
    ) -> None:
        super().__init__()
        self.model = task.model.train()
        self.loss = loss
        self.task = task
        self.config = config
        self.directory = directory
        self.csv_path = csv_path
        self.progress = progress
        self.state = TrainerState()
        self._last_step_time = 0.0
        self._last_checkpoint_seconds = 0.0

    @property
    def progress_fraction(self) -> float:
        """The fraction of the budget that has been used."""
        return self._compute_budget_fraction(self.state.step, self.state.seconds)

    def wait_for_processes(self) -> None:
        """Block until every process of the run has called this method."""
        self.trainer.strategy.barrier()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        modules = self.task.get_trainable_modules()
        modules += [(adversary, 1) for adversary in self.loss.adversaries.values()]
        groups = [
            {"params": module.parameters(), LR_SCALE_KEY: lr_scale} for module, lr_scale in modules
        ]
        return torch.optim.Adam(
            groups,
            betas=(0.9, 0.99),
            weight_decay=self.config.recipe.weight_decay,
            decoupled_weight_decay=self.config.recipe.optimiser == "adamw",
            foreach=True,
        )

    def configure_gradient_clipping(self, optimizer: Any, *_: Any, **__: Any) -> None:
        # Clip each group separately, or a critic's gradient would scale down the model's.
        for group in optimizer.param_groups:
            torch.nn.utils.clip_grad_norm_(group["params"], MAX_GRADIENT_NORM, foreach=True)

    def train_dataloader(self) -> DataLoader[Any]:
        is_cpu = self.device.type == "cpu"
        return DataLoader(
            self.task.create_dataset((self.config.seed, self.global_rank)),
            batch_size=None,
            sampler=range(self.state.step, 10**9),
            num_workers=0 if is_cpu else min(MAX_WORKER_COUNT, os.cpu_count() or 1),
            pin_memory=self.device.type == "cuda",
        )

    def on_train_start(self) -> None:
        self.task.move_to_device(self.device)
        self._last_step_time = time.monotonic()
        if not self.state.history:
            self._run_validation()
            self._save_checkpoint()

    def on_train_batch_start(self, batch: Any, index: int) -> int | None:
        if self.progress_fraction >= 1:
            # The run was killed after its final checkpoint.
            self.trainer.should_stop = True
            return -1
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self._compute_learning_rate() * group[LR_SCALE_KEY]
        self.loss.progress_fraction = self.progress_fraction
        # Random draws in `compute_loss` depend only on the step, so that resuming is exact.
        step_seed = derive_seed((self.config.seed, self.global_rank, self.state.step))
        torch.default_generator.manual_seed(step_seed)
        return None

    def training_step(self, batch: Any) -> Tensor:
        loss = self.task.compute_loss(batch, self.loss)
        # Averaged over the processes, so that they all raise at the same step.
        mean_loss = float(self.trainer.strategy.reduce(loss.detach().clone()))
        if not math.isfinite(mean_loss):
            raise FloatingPointError(f"the loss became {mean_loss} at step {self.state.step + 1}")
        self.state.losses.append(mean_loss)
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        state = self.state
        now = time.monotonic()
        # All processes use rank 0's clock, so that they validate and stop at the same steps.
        state.seconds += self.trainer.strategy.broadcast(now - self._last_step_time)
        state.step += 1
        self._last_step_time = now

        is_validation_due = self._is_validation_due()
        if is_validation_due:
            self._run_validation()
        next_checkpoint_seconds = self._last_checkpoint_seconds + CHECKPOINT_INTERVAL_SECONDS
        if is_validation_due or state.seconds > next_checkpoint_seconds:
            self._save_checkpoint()
        if self.progress:
            self.progress("Training", int(self.progress_fraction * PROGRESS_TOTAL), PROGRESS_TOTAL)
        self.trainer.should_stop = self.progress_fraction >= 1

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[TRAINER_STATE_KEY] = self.state.to_checkpoint()
        checkpoint[TASK_STATE_KEY] = self.task.get_state()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.state = TrainerState.from_checkpoint(checkpoint[TRAINER_STATE_KEY])
        self.task.set_state(checkpoint[TASK_STATE_KEY])

    def _compute_budget_fraction(self, step: int, seconds: float) -> float:
        step_fraction = step / (self.config.steps or math.inf)
        time_fraction = seconds / (60 * (self.config.minutes or math.inf))
        return min(max(step_fraction, time_fraction), 1)

    def _compute_learning_rate(self) -> float:
        """Return the rate of the next step: a linear warm-up, then a linear decay to 0."""
        next_fraction = self._compute_budget_fraction(self.state.step + 1, self.state.seconds)
        factor = min(next_fraction / WARMUP_FRACTION, 1 - self.progress_fraction)
        return self.config.recipe.learning_rate * factor

    def _is_validation_due(self) -> bool:
        state = self.state
        last = state.history[-1]
        last_fraction = self._compute_budget_fraction(last.step, last.seconds)
        interval = int(self.progress_fraction * VALIDATION_COUNT)
        is_new_interval = interval > int(last_fraction * VALIDATION_COUNT)
        if not self.config.minutes:
            # A step budget ignores the clock, so that the same seed gives the same model.
            return is_new_interval
        is_overdue = state.seconds > last.seconds + MAX_VALIDATION_INTERVAL_SECONDS
        has_time = state.validation_seconds < MAX_VALIDATION_TIME_FRACTION * state.seconds
        is_finished = self.progress_fraction >= 1
        return (is_new_interval or is_overdue) and (has_time or is_finished)

    @torch.no_grad()
    def _run_validation(self) -> None:
        """Record the validation PSNR, and save the model if it is the best so far."""
        state = self.state
        start_time = time.monotonic()
        self.model.eval()
        psnr = self.task.run_validation(state.step)
        self.model.train()
        state.validation_seconds += self.trainer.strategy.broadcast(time.monotonic() - start_time)

        mean_loss = fmean(state.losses) if state.losses else None
        learning_rate = self._compute_learning_rate()
        record = ValidationRecord(state.step, state.seconds, learning_rate, mean_loss, psnr)
        state.history.append(record)
        state.losses.clear()
        if self.trainer.is_global_zero:
            if select_best_record(state.history, self.config.min_improvement_db) is record:
                save(self.model, self.directory.best_model_path, overwrite=True)
            write_history_csv(state.history, self.csv_path)

    def _save_checkpoint(self) -> None:
        self._last_checkpoint_seconds = self.state.seconds
        # Renamed into place, so that a kill never leaves a partial checkpoint.
        temporary_path = self.directory.checkpoint_path.with_suffix(".staged")
        self.trainer.save_checkpoint(temporary_path, weights_only=False)
        if self.trainer.is_global_zero:
            temporary_path.replace(self.directory.checkpoint_path)


def run_trainer(trainer: Trainer) -> None:
    """Fit on one device, or on those that `torchrun` started, resuming from any checkpoint."""
    checkpoint_path = trainer.directory.checkpoint_path
    with _suppress_lightning_messages():
        lightning_trainer = _create_lightning_trainer()
        try:
            lightning_trainer.fit(
                trainer,
                ckpt_path=checkpoint_path if checkpoint_path.exists() else None,
                weights_only=True,
            )
        except SystemExit:
            # Lightning raises this on Ctrl-C, and with exit status 0 on SIGTERM.
            raise KeyboardInterrupt from None


def _create_lightning_trainer() -> lightning.Trainer:
    is_distributed = TorchElasticEnvironment.detect()
    device_count = int(os.environ["LOCAL_WORLD_SIZE"]) if is_distributed else 1
    node_count = int(os.environ["WORLD_SIZE"]) // device_count if is_distributed else 1
    return lightning.Trainer(
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        devices=device_count,
        num_nodes=node_count,
        # A network may have parameters that its loss does not depend on.
        strategy="ddp_find_unused_parameters_true" if is_distributed else "auto",
        plugins=TorchElasticEnvironment() if is_distributed else LightningEnvironment(),
        precision=_select_precision(),
        max_epochs=-1,
        use_distributed_sampler=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def _select_precision() -> Literal["32-true", "bf16-mixed", "16-mixed"]:
    if not torch.cuda.is_available():
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


@contextmanager
def _suppress_lightning_messages() -> Iterator[None]:
    """Hide Lightning's logs and warnings, which concern options that `train` does not expose."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    previous_levels = {logger: logger.level for logger in loggers}
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for logger, level in previous_levels.items():
            logger.setLevel(level)
