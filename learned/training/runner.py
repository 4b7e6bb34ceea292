"""`train`: prepare the data, run the trainer, and save the best weights."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, cast

import torch

from isp.alignment import Flow, estimate_dis_flow
from isp.cameras.registry import CameraLike
from isp.datasets import PairsLike, read_pairs
from isp.datasets.pairs import format_skipped_files
from isp.metrics.preprocessing import TooSmallError
from isp.noise import NoiseLike
from isp.synthesis.pairs import NoisyPairs
from isp.utils.filesystem import check_output_path, to_printable_name, write_atomically
from isp.utils.types import FilePath, Json, ProgressCallback
from isp.utils.validation import check_choice
from learned.config import ModelKind, Recipe
from learned.flow import Aligner
from learned.loading import load
from learned.models.encoding import check_model_suffix
from learned.registry import ARCHITECTURES
from learned.training.config import TrainingConfig
from learned.training.data.base import DataModule
from learned.training.data.paired import PairedDataModule
from learned.training.data.photos import PhotoDataModule
from learned.training.history import ValidationRecord, select_best_record, write_history_plot
from learned.training.losses import Loss
from learned.training.run_directory import TrainingDirectory


@dataclass(frozen=True, repr=False)
class Training:
    """The result of `train`.

    Attributes:
        model: The saved model, as `learned.load` returns it.
        curve: One record for each validation. The first is at step 0.
        best: The record of the saved weights.
        validation: The names of the images on which the networks did not train.
        skipped: The reason for each skipped file, by name.
        notes: Warnings, such as parts of the model that the data was insufficient to train.
    """

    model: Any
    curve: Sequence[ValidationRecord]
    best: ValidationRecord
    validation: Sequence[str]
    skipped: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def as_json(self) -> Json:
        """Serialise the result.

        Returns:
            The model's settings and every other attribute, as JSON types.
        """
        return {
            "settings": self.model.settings,
            "best": self.best._asdict(),
            "curve": [record._asdict() for record in self.curve],
            "validation": list(self.validation),
            "skipped": dict(self.skipped),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        first, last = self.curve[0], self.curve[-1]
        lines = [
            f"Trained {self.model.settings['name']} for {last.step} steps in {last.seconds:.0f} s, "
            f"and kept step {self.best.step}.",
            f"On {len(self.validation)} validation image(s): {first.validation_psnr:.2f} dB at "
            f"step 0, and {self.best.validation_psnr:.2f} dB at step {self.best.step}.",
            "These images select the weights. For a test score, evaluate on other images.",
        ]
        lines += [f"Note: {note}" for note in self.notes]
        if self.skipped:
            lines.append(f"Left out:{format_skipped_files(self.skipped, len(self.skipped))}")
        return "\n".join(lines)


def train(
    source: PairsLike | Iterable[FilePath],
    output_path: FilePath,
    model: str = "adaptive",
    *,
    minutes: float | None = None,
    steps: int | None = None,
    flow: Flow | Literal["recipe"] | None = "recipe",
    camera: CameraLike = "random",
    noise: NoiseLike = "auto",
    validation: float = 0.15,
    limit: int = 200,
    seed: int = 0,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Training:
    """Train a model and save its best weights. Repeating the call resumes an interrupted run.

    Args:
        source: Pairs, as for `isp.read_pairs`, on which a camera is calibrated first. For an
            upscaler, photographs: a directory or a list of files.
        output_path: The .safetensors file to write. The training curves are written beside it,
            as .csv and .png.
        model: A name from `learned.names()`.
        minutes: The time budget, excluding calibration. Training stops when either budget is
            reached; with neither, after 15 minutes.
        steps: The budget of optimiser steps.
        flow: The flow estimator for `isp.align`; "recipe" for the one that the model's recipe
            names; None for pairs that are already aligned.
        camera: The camera of an upscaler's RAW bursts, as for `isp.rgb2burst`.
        noise: The noise of an upscaler's RAW bursts, as for `isp.rgb2burst`.
        validation: The fraction of scenes on which the networks do not train.
        limit: The maximum number of images. A larger set is subsampled evenly.
        seed: Seeds the initial weights, the validation split and the batches.
        overwrite: Replace existing output files, and discard an unfinished run whose settings
            differ.
        progress: Called with the name of a stage, its completed count and its total.
        **options: Arguments of `learned.build`, such as `size`, `scale` and `width`; and fields
            of `learned.Recipe`, which override the model's recipe.

    Returns:
        The saved model and its validation history.

    Raises:
        ValueError: If a setting is invalid, the data is insufficient, another run is writing to
            `output_path`, or an unfinished run has different settings.
        FileExistsError: If an output file exists and `overwrite` is False.
        FloatingPointError: If the loss becomes NaN or infinite. The best weights until then are
            saved to `output_path`.
    """
    config = TrainingConfig.from_options(model, minutes, steps, validation, seed, options)
    output_path = Path(output_path)
    _check_output_paths(output_path, overwrite)
    is_default_synthesis = camera == "random" and noise in ("auto", "random")
    if not is_default_synthesis and not config.settings.get("raw"):
        raise ValueError("camera and noise require an upscaler with raw=True (--raw in a command)")
    data_module: DataModule
    if ARCHITECTURES[model].kind is ModelKind.UPSCALER:
        photos = cast("Iterable[FilePath]", source)
        data_module = PhotoDataModule(photos, NoisyPairs(camera, noise), limit)
    else:
        data_module = PairedDataModule(read_pairs(source), resolve_flow(config.recipe, flow), limit)
    return run_training(config, data_module, output_path, overwrite, progress)


def run_training(
    config: TrainingConfig,
    data_module: DataModule,
    output_path: Path,
    overwrite: bool,
    progress: ProgressCallback | None,
) -> Training:
    """Start or resume a run, and save the best weights to `output_path`."""
    from learned.training.trainer import Trainer, run_trainer

    is_rank_zero = is_first_process()
    progress = progress if is_rank_zero else None
    csv_path = output_path.with_suffix(".csv")
    directory = TrainingDirectory(output_path)
    _check_output_paths(output_path, overwrite)

    def prepare_data() -> Json:
        check_output_path(csv_path, overwrite)  # Only here, since a resumed run has written it.
        camera_name = to_printable_name(output_path.stem)
        return data_module.prepare_data(directory.data_directory, camera_name, progress)

    lock = directory.acquire_lock() if is_rank_zero else nullcontext()
    with lock, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(config.seed)
        loss = Loss(config.recipe.loss)
        loss.check_target(data_module.create_dummy_target(config.settings), config.recipe.crop)
        settings = config.as_json() | data_module.compute_fingerprint(progress)
        index = directory.prepare_index(settings, prepare_data, restart=overwrite)

        # Seeded again, so that the initial weights do not depend on whether data was prepared.
        torch.default_generator.manual_seed(config.seed)
        try:
            task = data_module.create_task(index, directory.data_directory, config)
        except ValueError:
            directory.clear_data()
            raise

        trainer = Trainer(task, loss, config, directory, csv_path, progress)
        divergence = None
        try:
            run_trainer(trainer)
        except FloatingPointError as error:
            divergence = error
        except TooSmallError as error:
            directory.clear_data()
            raise TooSmallError(
                f"the images are too small for this loss ({error}; RAW planes are half the size)"
            ) from error

        history = trainer.state.history
        if is_rank_zero:
            with write_atomically(output_path, overwrite) as file:
                file.write(directory.best_model_path.read_bytes())
            write_history_plot(history, output_path.with_suffix(".png"))
            directory.clear_data()
        # `torchrun` kills every process when one fails, so none may exit before the model is saved.
        trainer.wait_for_processes()

    best = select_best_record(history, config.min_improvement_db)
    if divergence:
        raise FloatingPointError(
            f"training stopped, because {divergence}. {output_path} has the last good weights, "
            f"from step {best.step}. Try a learning_rate below {config.recipe.learning_rate:g}, "
            "with overwrite=True (--overwrite in a command)"
        )
    notes = [*task.notes, *index["notes"]]
    model = load(output_path)
    return Training(model, history, best, task.validation_names, index["skipped"], notes)


def resolve_flow(recipe: Recipe, flow: Flow | Literal["recipe"] | None) -> Flow | None:
    """Return `flow`, or for "recipe" the estimator that `recipe.align` names."""
    if not isinstance(flow, str):
        return flow
    check_choice("flow", flow, ["recipe"])
    if recipe.align == "dis":
        return estimate_dis_flow
    return Aligner(load("pwc-small"), match_colours=True)


def is_first_process() -> bool:
    """Return whether this process has rank 0, the only one that writes files and reports."""
    return int(os.environ.get("RANK", 0)) == 0


def _check_output_paths(output_path: Path, overwrite: bool) -> None:
    check_model_suffix(output_path)
    for path in (output_path, output_path.with_suffix(".png")):
        check_output_path(path, overwrite)
