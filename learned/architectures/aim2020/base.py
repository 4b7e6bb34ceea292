"""The base class, input and training batch that the upscaling networks share.

Saved models were trained on these inputs, so changing one requires a new format version.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from isp.core import cfa
from isp.core.shot import Shot
from isp.functional.resize import imresize
from isp.stages import Demosaic
from learned.architectures.base import Network
from learned.flow.lucas_kanade import merge_aligned_frames
from learned.flow.ops import apply_box_filter

MIN_SIZE = 12  # Of the low-resolution training frames, regardless of the recipe's crop.
RESIDUAL_SCALE = 0.1  # The factor on a network's output before it is added to the image.
DETAIL_GAIN = 24  # The gain on the high frequencies of a network's input.


def prepare_raw_frames(mosaic: Tensor, pattern: str) -> Tensor:
    """Return (..., 5, h, w): the demosaiced colours, and the masks of the red and blue sites."""
    site_masks = cfa.to_sparse_rgb(torch.ones_like(mosaic), pattern)
    red_blue_masks = site_masks[..., ::2, :, :]
    return torch.cat([Demosaic("malvar")(mosaic, Shot(pattern=pattern)), red_blue_masks], -3)


def normalise_frames(frames: Tensor) -> Tensor:
    """Amplify the detail of `frames` (N, C, h, w) to the magnitude of their colours, invertibly.

    The residual depends on low-amplitude detail. Without this gain some networks fail to train.
    """
    colours = frames[:, :3]
    site_masks = frames[:, 3:]
    local_mean = apply_box_filter(colours, 5)
    amplified = 2 * local_mean - 0.5 + DETAIL_GAIN * (colours - local_mean)
    return torch.cat([amplified, site_masks / 2], 1).contiguous(memory_format=torch.channels_last)


class Clip(NamedTuple):
    """Low-resolution frames, of which the middle one is the reference.

    Attributes:
        frames: (B, T, 3, h, w) sRGB, or (B, T, 5, h, w) RAW as returned by `prepare_raw_frames`.
        motion: (B, T, 2, h, w), the flow from the reference to each frame.
    """

    frames: Tensor
    motion: Tensor

    @property
    def reference_index(self) -> int:
        """The index of the reference frame."""
        return self.frames.shape[1] // 2

    @property
    def inputs(self) -> Tensor:
        """The normalised frames (B * T, C, h, w) that a network takes."""
        return normalise_frames(self.frames.flatten(0, 1))

    def compute_base_frame(self) -> Tensor:
        """Return the frame (B, C, h, w) to whose bicubic upscaling a network adds its residual.

        For sRGB it is the reference. For RAW it is the robust mean of the aligned frames.
        """
        reference = self.frames[:, self.reference_index]
        is_srgb = reference.shape[1] == 3
        if is_srgb or self.frames.shape[1] == 1:
            return reference
        colours = merge_aligned_frames(self.frames[:, :, :3], self.motion)
        site_masks = reference[:, 3:]
        return torch.cat([colours, site_masks], 1)

    def with_reference(self, index: int) -> "Clip":
        """Return the same frames, reordered so that frame `index` is the reference."""
        frame_count = self.frames.shape[1]
        order = select_frame_window(index, frame_count, frame_count)
        return Clip(self.frames[:, order], self.motion[:, order] - self.motion[:, index, None])


def add_residual(base_frames: Tensor, residual: Tensor) -> Tensor:
    """Resize the colours of `base_frames` (..., C, h, w) bicubically, and add `residual`."""
    upscaled = imresize(base_frames[..., :3, :, :], size=residual.shape[-2:])
    return upscaled + RESIDUAL_SCALE * residual


class ClipBatch(NamedTuple):
    """A training batch, with the recipe's loss function.

    Attributes:
        clip: The network's input.
        targets: The high-resolution frames: (B, T, 3, H, W) if the network `outputs_all_frames`,
            otherwise (B, 1, 3, H, W).
        loss: The loss of (prediction, target), both (N, C, H, W).
        progress_fraction: The elapsed fraction of the training run.
    """

    clip: Clip
    targets: Tensor
    loss: Callable[[Tensor, Tensor], Tensor]
    progress_fraction: float

    @property
    def target(self) -> Tensor:
        """The high-resolution reference frame (B, 3, H, W)."""
        return self.targets[:, self.targets.shape[1] // 2]


class ClipNetwork(Network):
    """A network that maps a `Clip` to its reference frame (B, 3, H, W), upscaled by `scale`.

    Attributes:
        burst: The number of input frames, unless the constructor has a `burst` option.
        reads_motion: Whether it uses `Clip.motion`. If not, registration is skipped.
        outputs_all_frames: Whether `upscale_all_frames` costs no more than `forward`.
    """

    burst: ClassVar[int] = 1
    reads_motion: ClassVar[bool] = False
    outputs_all_frames: ClassVar[bool] = False

    def upscale_all_frames(self, clip: Clip) -> Tensor:
        """Return every frame of `clip`, upscaled: (B, T, 3, H, W)."""
        frame_count = clip.frames.shape[1]
        return torch.stack([self(clip.with_reference(index)) for index in range(frame_count)], 1)

    def compute_loss(self, batch: ClipBatch) -> Tensor:
        """Return the scalar training loss."""
        return batch.loss(self(batch.clip), batch.target)


def select_frame_window(reference: int, count: int, length: int) -> list[int]:
    """Return `length` indices out of `count` frames, with index `reference` in the middle.

    Near either end of a clip, the window is shifted inwards and rotated. If `count < length`,
    indices are repeated.

    >>> select_frame_window(0, 8, 5), select_frame_window(4, 8, 5), select_frame_window(1, 2, 5)
    ([3, 4, 0, 1, 2], [2, 3, 4, 5, 6], [1, 0, 1, 0, 1])
    """
    distinct_count = min(length, count)
    start = min(max(reference - length // 2, 0), count - distinct_count)
    rotation = reference - start - length // 2
    return [start + (rotation + position) % distinct_count for position in range(length)]
