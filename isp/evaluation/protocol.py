"""The evaluation protocol: which prediction is compared with which target for a pair."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from torch import Tensor

from isp.alignment import Flow
from isp.cameras.camera import Camera
from isp.cameras.camera_model import CameraModel
from isp.cameras.presets import UPI
from isp.cameras.registry import CameraLike, resolve_camera
from isp.core.image import as_float
from isp.core.shot import Shot
from isp.datasets import Pair, Pairs, PairsLike, aim2022, read_pairs
from isp.functional.conversion import raw2rgb, rgb2raw
from isp.io.image_input import ImageLike
from isp.raw.raw import Raw
from isp.stages import ColourMatrix

BLACK_LEVEL_TOLERANCE = 1e-4  # As a fraction of the white level.


class ScoringInputs(NamedTuple):
    """A camera's prediction and its target: both `Raw`, or both tensors (C, H, W).

    Attributes:
        mask: Shape (H, W), True where the aligned sRGB image covers a pixel and `Pair.mask` allows
            it; None to score all pixels.
    """

    prediction: Raw | Tensor
    target: Raw | Tensor
    mask: Tensor | None


@dataclass(frozen=True)
class EvaluationProtocol:
    """The test pairs, and the conditions under which cameras are run on them.

    Attributes:
        pairs: The pairs to score.
        black_level_camera: The camera whose black level is assumed for counts that have none.
        is_forward: Whether developed sRGB is scored, instead of predicted RAW.
        uses_metadata: Whether the cameras receive the as-shot white balance of each RAW.
        flow: The flow estimator for alignment, or None for pairs that are already aligned.
    """

    pairs: Pairs
    black_level_camera: Camera
    is_forward: bool
    uses_metadata: bool
    flow: Flow | None

    @classmethod
    def create(
        cls, source: PairsLike, cameras: Sequence[CameraLike], metadata: bool, flow: Flow | None
    ) -> Self:
        """Choose the protocol: the direction in which the models were trained, or sRGB to RAW.

        Raises:
            ValueError: If the models differ in direction, or if the pairs have no black level
                and the cameras differ in theirs.
        """
        pairs = read_pairs(source)
        directions = {camera.direction for camera in cameras if isinstance(camera, CameraModel)}
        if len(directions) > 1:
            raise ValueError("cannot rank models that output RAW with models that output sRGB")
        is_forward = "forward" in directions
        # UPI works on values without a black level, so it is used only if it is the only camera.
        candidates = [camera for camera in map(resolve_camera, cameras) if camera is not UPI]
        candidates = candidates or [UPI]
        black_levels = [float(_get_relative_black_level(camera).mean()) for camera in candidates]
        black_level_range = max(black_levels) - min(black_levels)
        if not pairs.is_black_known and black_level_range > BLACK_LEVEL_TOLERANCE:
            raise ValueError(
                "the RAW counts have no black level, and the cameras' black levels differ; pass "
                "black= (--black on the command line), so that all are scored against the same RAW"
            )
        return cls(
            pairs=pairs.test_split or pairs,
            black_level_camera=candidates[0],
            is_forward=is_forward,
            uses_metadata=metadata or is_forward,
            flow=flow,
        )

    @property
    def is_aim(self) -> bool:
        """Whether the AIM 2022 protocol applies, which treats the pairs as aligned."""
        return self.pairs.layout == aim2022.LAYOUT and not self.is_forward

    def format_description(self, size_description: str) -> str:
        """Return a sentence that states what is compared, such as "..., at full size, ..."."""
        signal = "RAW with black 0 and white 1"
        if self.is_forward:
            signal = "sRGB developed from the RAW"
        alignment = "after alignment" if self.flow and not self.is_aim else "without alignment"
        return f"{signal}, {size_description}, {alignment}."

    def get_white_balance(self, pair: Pair) -> Tensor | None:
        """Return the white balance that the cameras receive for `pair`, if any."""
        return pair.white_balance if self.uses_metadata else None

    def iterate_predictions(
        self, pair: Pair, cameras: Sequence[CameraLike]
    ) -> Iterator[ScoringInputs]:
        """Align `pair` once, then yield each camera's prediction with the target and the mask.

        The mask has the size of the RAW image. It is None under the AIM 2022 protocol.
        """
        raw = pair.raw
        if not self.pairs.is_black_known:
            raw = apply_camera_black_level(self.black_level_camera, raw)
        white_balance = self.get_white_balance(pair)
        if white_balance is not None:
            cameras = [_build_upi_with_matrix(raw) if c is UPI else c for c in cameras]

        if self.is_aim:
            for camera in cameras:
                yield ScoringInputs(
                    predict_raw(pair.rgb, camera, raw, white_balance), pair.raw, None
                )
            return

        alignment = pair.compute_alignment(self.flow, allow_clipped=True)
        rgb = alignment.apply(pair.rgb)
        mask = alignment.covered
        del alignment  # A generator would keep its buffers alive while the cameras run.
        if pair.mask is not None:
            mask = mask & pair.mask
        if self.is_forward:
            rgb = as_float(rgb).clamp(0, 1)
            for camera in cameras:
                yield ScoringInputs(raw2rgb(raw, camera), rgb, mask)
        else:
            for camera in cameras:
                yield ScoringInputs(predict_raw(rgb, camera, raw, white_balance), raw, mask)


def predict_raw(
    rgb: ImageLike, camera: CameraLike, template: Raw, white_balance: Tensor | None = None
) -> Raw:
    """Convert `rgb` to RAW with the pattern, sensor region and levels of `template`.

    The gains of `template` are not used.
    """
    region = template.camera_state.shot
    shot = Shot(white_balance, origin=region.origin, frame=region.frame, axes=region.axes)
    pattern = template.pattern
    prediction = rgb2raw(rgb, camera, shot=shot, pattern=pattern, mosaic=bool(pattern))
    return template.replace(prediction.planes)


def apply_camera_black_level(camera: Camera, raw: Raw) -> Raw:
    """Renormalise `raw`, whose counts came without a black level, with that of `camera`."""
    levels = raw.camera_state.camera.sensor_levels
    black = _get_relative_black_level(camera) * levels.white
    return raw.replace(levels.replace(black=black).forward(levels.inverse(raw.planes)))


def _get_relative_black_level(camera: Camera) -> Tensor:
    levels = camera.sensor_levels
    return levels.black / levels.white


def _build_upi_with_matrix(raw: Raw) -> Camera:
    """Return UPI with the colour matrix of `raw`, if it has one."""
    matrices = [stage for stage in raw.camera_state.camera if isinstance(stage, ColourMatrix)]
    return UPI.replace(matrix=matrices[0]) if matrices else UPI
