"""The validation history of a run, and its CSV file and plot."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from isp.utils.filesystem import write_atomically


class ValidationRecord(NamedTuple):
    """The state of a run at one validation. The fields are the columns of the CSV file.

    Attributes:
        step: The number of completed optimiser steps.
        seconds: The elapsed training time.
        learning_rate: The learning rate of the next step.
        loss: The mean training loss since the previous validation; None at step 0.
        validation_psnr: The mean PSNR of the validation images, in dB.
    """

    step: int
    seconds: float
    learning_rate: float
    loss: float | None
    validation_psnr: float


def select_best_record(
    history: Sequence[ValidationRecord], min_improvement_db: float
) -> ValidationRecord:
    """Return the best record if it beats the first by `min_improvement_db`, and else the first."""
    threshold = history[0].validation_psnr + min_improvement_db
    improved = [record for record in history if record.validation_psnr > threshold]
    return max(improved, key=lambda record: record.validation_psnr, default=history[0])


def write_history_csv(history: Sequence[ValidationRecord], path: Path) -> None:
    """Write a CSV file with one row for each record."""
    text = io.StringIO()
    csv.writer(text).writerows([ValidationRecord._fields, *history])
    with write_atomically(path, overwrite=True) as file:
        file.write(text.getvalue().encode())


def write_history_plot(history: Sequence[ValidationRecord], path: Path) -> None:
    """Write a PNG of the training loss and the validation PSNR against the step."""
    from matplotlib.figure import Figure

    from isp.plots.png import as_png

    figure = Figure((9, 3.2), layout="constrained")
    steps = [record.step for record in history]
    titles = {"loss": "Training loss", "validation_psnr": "Validation PSNR, dB"}
    for axes, (field, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        axes.plot(steps, [getattr(record, field) for record in history], marker=".")
        axes.set(xlabel="Step", title=title)
        axes.grid(alpha=0.3)
    with write_atomically(path, overwrite=True) as file:
        file.write(as_png(figure))
