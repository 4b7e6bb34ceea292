"""The training task of networks that map between sRGB and RAW without a camera."""

from collections.abc import Collection, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from isp.core import cfa
from isp.raw.raw import Raw
from learned.architectures.aim2022.base import Method, MethodBatch
from learned.config import Recipe
from learned.inference.cfa_padding import CfaPadding
from learned.models.camera_model import Model
from learned.models.direct_adapter import DirectMappingAdapter, compute_overview
from learned.training.data.crops import CropBatch
from learned.training.data.frames import Frame
from learned.training.losses import Loss
from learned.training.tasks.paired import PairedTask, clamp_saturated_predictions


class DirectMappingTask(PairedTask):
    """Gives each crop the overview of its frame, and delegates the loss to the network.

    Attributes:
        overviews: For each direction, the overviews (frames, 3, n, n) of the network's input.
    """

    def __init__(
        self,
        model: Model,
        frames: Sequence[Frame],
        recipe: Recipe,
        validation_scenes: Collection[str] = (),
    ) -> None:
        super().__init__(model, frames, recipe, validation_scenes)
        assert isinstance(model.correction, DirectMappingAdapter)
        self.adapter = model.correction
        srgb_overviews, raw_overviews = [], []
        for frame in frames:
            srgb_overviews.append(compute_overview(frame.load_array("rgb"), False, frame.shot))
            planes = cfa.pack_mosaic(frame.read_mosaic(), frame.shot.bayer_pattern)
            raw_overviews.append(compute_overview(planes, True, frame.shot))
        self.overviews = {
            "reverse": torch.stack(srgb_overviews),
            "forward": torch.stack(raw_overviews),
        }

    def compute_loss(self, batch: CropBatch, loss: Loss) -> Tensor:
        rgb, raw, mask = self._prepare_batch(batch)
        height, width = raw.size
        adapter = self.adapter
        padding = CfaPadding(raw, adapter.size_multiple)

        def compute_masked_loss(
            predicted: Tensor, target: Tensor, target_raw: Raw | None
        ) -> Tensor:
            """Apply `loss` to padded images (B, C, h, w): RAW planes, or three channels."""
            is_packed = target.shape[1] == 4
            stride = 2 if is_packed else 1
            unpadded = (..., slice(height // stride), slice(width // stride))
            predicted = predicted[unpadded].unflatten(0, raw.batch_shape).float()
            target = target[unpadded].unflatten(0, raw.batch_shape).float()
            channel_mask = cfa.pack_mosaic(mask, "RGGB") if is_packed else mask
            predicted = clamp_saturated_predictions(predicted, target)
            value: Tensor = loss(predicted, target, channel_mask.all(-3), target_raw)
            return value

        method_batch = MethodBatch(
            adapter.build_srgb_input(rgb, padding, self._select_overviews(batch, "reverse")),
            torch.pixel_unshuffle(padding.pad_image(raw.mosaic), 2),
            lambda: adapter.build_raw_input(padding, self._select_overviews(batch, "forward")),
            pad(mask.flatten(0, 1), (0, padding.right, 0, padding.bottom)),
            partial(compute_masked_loss, target_raw=raw),
            partial(compute_masked_loss, target_raw=None),
        )
        network: Method = adapter.network
        return network.compute_loss(method_batch)

    def _run_model(self, batch: CropBatch, rgb: Tensor, raw: Raw) -> Tensor:
        direction = self.model.direction
        overviews = self._select_overviews(batch, direction)
        output: Tensor = self.adapter(rgb, raw, direction, overview=overviews)
        return output if direction == "forward" else cfa.pack_mosaic(output, "RGGB")

    def _select_overviews(self, batch: CropBatch, direction: str) -> Tensor:
        overviews = self.overviews[direction][batch.frame_indices.cpu()]
        # Augmented like the crops, which makes the few frames harder to memorise.
        return batch.transform(overviews.to(self.gain_factors.device))
