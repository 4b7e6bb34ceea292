"""`contest`: train several models with one budget, and score them with one protocol."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import torch

from isp.alignment import Flow, estimate_dis_flow
from isp.datasets import Pairs, PairsLike, read_pairs
from isp.evaluation import evaluate
from isp.metrics.preprocessing import TooSmallError
from isp.utils.filesystem import MODEL_SUFFIX, compute_checksum
from isp.utils.run_directory import RunDirectory
from isp.utils.types import FilePath, Json, ProgressCallback
from isp.utils.validation import format_error, validate_names
from learned.benchmark.leaderboard import Leaderboard, LeaderboardRow
from learned.config import ModelKind
from learned.loading import load
from learned.models.camera_model import Model
from learned.registry import ARCHITECTURES, CAMERA_MODEL_NAMES, list_architectures
from learned.tools.complexity import cost_of
from learned.training.config import TrainingConfig
from learned.training.data.paired import PairedDataModule, compute_pair_checksums, hash_checksums
from learned.training.losses import Loss
from learned.training.runner import is_first_process, run_training

FORMAT = "reverse-isp contest"
VERSION = 1
RECORD_NAME = "contest.json"
DEFAULT_MODELS = ("adaptive", *list_architectures(ModelKind.DIRECT_MAPPING))
DEFAULT_MINUTES = 3
VALIDATION_FRACTION = 0.15
CAMERA_BASELINE = "calibrated camera"
UPI_BASELINE = "upi"


def contest(
    source: PairsLike,
    output_directory: FilePath,
    models: Sequence[str] = DEFAULT_MODELS,
    *,
    test: PairsLike | None = None,
    hold_out: float = 0.2,
    minutes: float | None = None,
    steps: int | None = None,
    size: str = "small",
    flow: Flow | None = estimate_dis_flow,
    limit: int = 200,
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> Leaderboard:
    """Train each model on the same aligned pairs with the same budget, and score it on test pairs.

    Repeating the call resumes the contest, and trains only the models that are missing.

    Args:
        source: The training pairs, as for `isp.read_pairs`.
        output_directory: Receives the models, their training curves, and standings.csv, .json and
            .png.
        models: Names of camera models. By default "adaptive" and every method of AIM 2022.
        test: The test pairs. By default the data set's test split, if it has one.
        hold_out: The fraction of scenes to test on, if there are no other test pairs.
        minutes: The time budget of each model; 3 if `steps` is also None.
        steps: The step budget of each model.
        size: "small" or "published", for the models that have both.
        flow: The flow estimator for `isp.align`; None for pairs that are already aligned.
        limit: The maximum number of training pairs. A larger set is subsampled evenly.
        seed: The seed of each training run.
        progress: Called with the name of a stage, its completed count and its total.

    Returns:
        The scores and costs of the models, with the calibrated camera and UPI as baselines.

    Raises:
        ValueError: If a setting is invalid or differs from that of the stored contest, another
            contest is writing to `output_directory`, or no model could be trained.
        FileExistsError: If `output_directory` contains files, but no contest.
    """
    model_names = dict.fromkeys(validate_names("model", models, CAMERA_MODEL_NAMES))
    if minutes is None and steps is None:
        minutes = DEFAULT_MINUTES
    configs = {}
    for name in model_names:
        options = {"size": size if ARCHITECTURES[name].published else "small"}
        configs[name] = TrainingConfig.from_options(
            name, minutes, steps, VALIDATION_FRACTION, seed, options
        )
    directory = RunDirectory(Path(output_directory), RECORD_NAME, FORMAT, VERSION)
    directory.check_ownership()  # In every process, and before the pairs are read.
    training_pairs, test_pairs = _split_pairs(read_pairs(source), test, hold_out)
    data_module = PairedDataModule(training_pairs, flow, limit)
    for config in configs.values():
        target = data_module.create_dummy_target(config.settings)
        Loss(config.recipe.loss).check_target(target, config.recipe.crop)

    test_checksums = compute_pair_checksums(test_pairs, progress)
    settings = {
        "minutes": minutes,
        "steps": steps,
        "size": size,
        "seed": seed,
        **data_module.compute_fingerprint(progress),
        "test": hash_checksums(test_checksums),
    }
    training_images = {checksums.rgb for checksums in data_module.checksums}
    leaked_images = training_images & {checksums.rgb for checksums in test_checksums}

    with directory.acquire_lock() if is_first_process() else nullcontext():
        _record_settings(directory, settings)
        results, camera_model = _score_models(configs, data_module, test_pairs, directory, progress)
        camera_progress = _add_progress_prefix(progress, CAMERA_BASELINE)
        baseline = evaluate(test_pairs, camera_model.camera, flow=flow, progress=camera_progress)
        rows = [
            *results.rows,
            LeaderboardRow(CAMERA_BASELINE, baseline.mean["psnr"], baseline.mean["ssim"]),
            LeaderboardRow(UPI_BASELINE, baseline.mean["upi_psnr"], baseline.mean["upi_ssim"]),
        ]
        rows.sort(key=lambda row: -row.psnr)

        notes = list(results.notes)
        if leaked_images:
            notes.append(
                f"Not held out: {len(leaked_images)} test image(s) are training images too."
            )
        budgets = {"minutes": minutes, "steps": steps}
        budget = " or ".join(f"{amount:g} {unit}" for unit, amount in budgets.items() if amount)
        notes.append(f"Means of {len(baseline.scores)} image(s). {baseline.protocol}")
        notes.append(f"Each model had {budget}. No score here reproduces a published one.")
        leaderboard = Leaderboard(rows, list(dict.fromkeys(notes)), results.skipped)
        leaderboard.save(directory.path)
    return leaderboard


def _split_pairs(pairs: Pairs, test: PairsLike | None, hold_out: float) -> tuple[Pairs, Pairs]:
    """Return the training pairs and the test pairs."""
    if test is not None:
        return pairs, read_pairs(test)
    if pairs.test_split:
        return pairs, pairs.test_split
    return pairs.split(hold_out)


def _record_settings(directory: RunDirectory, settings: Json) -> None:
    """Write `settings`, which must equal the stored ones once the directory has a model."""
    has_model = any(directory.path.glob(f"*{MODEL_SUFFIX}"))
    if has_model and directory.record_path.exists():
        directory.check_settings(directory.read_record(), settings)
    directory.write_record(settings)


def _score_models(
    configs: dict[str, TrainingConfig],
    data_module: PairedDataModule,
    test_pairs: Pairs,
    directory: RunDirectory,
    progress: ProgressCallback | None,
) -> tuple[Leaderboard, Model]:
    """Train and evaluate each model.

    Returns:
        Their unsorted results, and the last model, whose calibrated camera is that of them all.
    """
    rows, notes = [], []
    skipped = dict(data_module.pairs.skipped)
    for name, config in configs.items():
        model_progress = _add_progress_prefix(progress, name)
        try:
            model, record = _load_or_train_model(config, data_module, directory, model_progress)
        except (TooSmallError, torch.OutOfMemoryError) as error:
            if len(configs) == 1:
                raise
            notes.append(f"{name} could not be trained: {format_error(error).splitlines()[0]}")
            continue
        evaluation = evaluate(test_pairs, model, flow=data_module.flow, progress=model_progress)
        cost = cost_of(model)
        rows.append(
            LeaderboardRow(
                model=name,
                psnr=evaluation.mean["psnr"],
                ssim=evaluation.mean["ssim"],
                parameters=cost.parameters,
                macs_per_pixel=cost.macs_per_pixel,
                steps=record["steps"],
                follows=ARCHITECTURES[name].follows,
            )
        )
        skipped |= record["skipped"] | dict(evaluation.skipped)
        notes += record["notes"]
    if not rows:
        raise ValueError("\n".join(notes))
    return Leaderboard(rows, notes, skipped), model


def _load_or_train_model(
    config: TrainingConfig,
    data_module: PairedDataModule,
    directory: RunDirectory,
    progress: ProgressCallback | None,
) -> tuple[Model, Json]:
    """Return a model and the record of its run, training it first if its file is missing."""
    name = config.settings["name"]
    model_path = directory.path / f"{name}{MODEL_SUFFIX}"
    record_name = f"{name}.json"
    if not model_path.exists():
        record = _train_model(config, data_module, model_path, progress)
        directory.write_record(record | {"checksum": compute_checksum(model_path)}, record_name)
    has_record = (directory.path / record_name).exists()
    record = directory.read_record(record_name) if has_record else {}
    if record.get("checksum") != compute_checksum(model_path):
        raise ValueError(f"{model_path} was not trained by this contest; move it elsewhere")
    return load(model_path), record


def _train_model(
    config: TrainingConfig,
    data_module: PairedDataModule,
    model_path: Path,
    progress: ProgressCallback | None,
) -> Json:
    """Train a model, and return the record of its run."""
    name = config.settings["name"]
    try:
        result = run_training(config, data_module, model_path, overwrite=True, progress=progress)
    except FloatingPointError:
        note = f"{name} diverged, and has its best weights until then."
        return {"steps": None, "skipped": {}, "notes": [note]}
    notes = list(result.notes)
    if result.best.step == 0:
        notes.append(f"{name} never got better than its initial weights.")
    return {"steps": result.curve[-1].step, "skipped": result.skipped, "notes": notes}


def _add_progress_prefix(progress: ProgressCallback | None, prefix: str) -> ProgressCallback | None:
    if progress is None:
        return None
    return lambda stage, completed, total: progress(f"{prefix}: {stage}", completed, total)
