"""The interface through which `rgb2raw` and `raw2rgb` call the models of the package `learned`."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from torch import Tensor, nn

from isp.cameras.camera import Camera
from isp.core.image import Pixels
from isp.core.shot import Shot

if TYPE_CHECKING:
    from isp.raw.raw import Raw


class CameraModel(nn.Module, ABC):
    """A camera, and networks that predict its shots or correct its results.

    Attributes:
        camera: The parametric camera. A `Raw` and a saved RAW file store only this part.
    """

    camera: Camera

    @property
    @abstractmethod
    def direction(self) -> str:
        """The learned direction: "reverse" outputs RAW, and "forward" outputs sRGB."""

    @abstractmethod
    def resolve_shot(self, shot: Shot, pixels: Pixels) -> Shot:
        """Return `shot` with its unset fields predicted from sRGB `pixels` (..., 3, H, W).

        Args:
            shot: The fields that the caller has set.
            pixels: The whole images.
        """

    @abstractmethod
    def correct_raw(self, estimate: "Raw", pixels: Pixels) -> "Raw":
        """Return the unclipped RAW of sRGB `pixels`, given the `estimate` of `camera`.

        Args:
            estimate: What `camera` gives for `pixels`.
            pixels: sRGB (..., 3, H, W).
        """

    @abstractmethod
    def correct_rgb(self, estimate: Tensor, raw: "Raw") -> Tensor:
        """Return the unclipped float sRGB of `raw`, given the `estimate` of `camera`.

        Args:
            estimate: What `camera` gives for `raw`: (..., 3, H, W).
            raw: The RAW that is developed.
        """

    @abstractmethod
    def compute_fingerprint(self) -> str:
        """Return a string that differs between models whose outputs differ."""
