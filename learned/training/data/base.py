"""The interface between a training run and its data."""

from abc import ABC, abstractmethod
from pathlib import Path

from torch import Tensor

from isp.raw.raw import Raw
from isp.utils.types import Json, ProgressCallback
from learned.training.config import TrainingConfig
from learned.training.tasks.base import TrainingTask


class DataModule(ABC):
    """A set of training images. One instance may serve several runs."""

    @abstractmethod
    def create_dummy_target(self, settings: Json) -> Raw | Tensor:
        """Return a uniform target of the type and size that a model with `settings` trains on."""

    @abstractmethod
    def compute_fingerprint(self, progress: ProgressCallback | None) -> Json:
        """Return fields that change with the images or their preprocessing, to check on resume."""

    @abstractmethod
    def prepare_data(
        self, directory: Path, camera_name: str, progress: ProgressCallback | None
    ) -> Json:
        """Write the preprocessed images to `directory`.

        Returns:
            The index of those files, which includes the fields "skipped" and "notes".
        """

    @abstractmethod
    def create_task(self, index: Json, directory: Path, config: TrainingConfig) -> TrainingTask:
        """Build the model of `config`, and split the prepared data for training and validation."""
