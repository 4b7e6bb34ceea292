"""The interface between the trainer and a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from learned.training.losses import Loss


class TrainingTask(ABC):
    """A model with its training batches, its loss computation and its validation.

    Attributes:
        validation_names: The names of the validation images.
        notes: Warnings about what the data is insufficient to train.
    """

    model: nn.Module
    validation_names: Sequence[str]
    notes: Sequence[str] = ()

    def get_trainable_modules(self) -> list[tuple[nn.Module, float]]:
        """Return the modules to optimise, each with its multiplier of the learning rate."""
        return [(self.model, 1)]

    def get_state(self) -> Any:
        """Return the state outside the model that a checkpoint must store."""
        return None

    def set_state(self, state: Any) -> None:  # noqa: B027
        """Restore the result of `get_state`."""

    def move_to_device(self, device: torch.device) -> None:  # noqa: B027
        """Move the tensors that are outside the model."""

    @abstractmethod
    def create_dataset(self, seed: Sequence[int]) -> Dataset[Any]:
        """Return training batches indexed by step. Each depends only on the step and `seed`."""

    @abstractmethod
    def compute_loss(self, batch: Any, loss: Loss) -> Tensor:
        """Return the scalar to minimise."""

    @abstractmethod
    def run_validation(self, step: int) -> float:
        """Return the mean PSNR of the validation images, in dB."""
