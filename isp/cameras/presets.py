"""The cameras `generic` and `upi`, and the standard sequence of stages."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from isp.cameras.camera import Camera
from isp.cameras.sharing import mark_shared
from isp.core.shot import Shot
from isp.stages import (
    ColourLook,
    ColourMatrix,
    Demosaic,
    Gamma,
    Highlights,
    LensShading,
    Levels,
    LocalTone,
    ToneCurve,
    UpiGains,
    UpiGamma,
    UpiHighlights,
    UpiTone,
    WhiteBalance,
)
from isp.stages.local_tone import lift_shadows

# The four XYZ-to-camera matrices that Brooks et al. (2019) mix.
UPI_MATRICES = np.array(
    [
        [[1.0234, -0.2969, -0.2266], [-0.5625, 1.6328, -0.0469], [-0.0703, 0.2188, 0.6406]],
        [[0.4913, -0.0541, -0.0202], [-0.6130, 1.3513, 0.2906], [-0.1564, 0.2151, 0.7183]],
        [[0.8380, -0.2630, -0.0639], [-0.2887, 1.0725, 0.2496], [-0.0627, 0.1427, 0.5438]],
        [[0.6596, -0.2079, -0.0562], [-0.4782, 1.3016, 0.1933], [-0.0970, 0.1581, 0.5181]],
    ]
)


def standard_camera(**changes: Any) -> Camera:
    """Build a camera with the standard stages, each at its default parameters.

    The stages are levels, shading, white_balance, highlights, demosaic, matrix, look, local_tone,
    tone and gamma.

    Args:
        **changes: Replacement stages by name, or keyword arguments of `Camera`.

    Returns:
        A new camera, which is neutral except for `changes`.

    Raises:
        ValueError: If a key is neither a stage name nor a keyword argument of `Camera`.
    """
    stages = {
        "levels": Levels(),
        "shading": LensShading(),
        "white_balance": WhiteBalance(),
        "highlights": Highlights(),
        "demosaic": Demosaic(),
        "matrix": ColourMatrix(),
        "look": ColourLook(),
        "local_tone": LocalTone(),
        "tone": ToneCurve(),
        "gamma": Gamma(),
    }
    return Camera(stages).replace(**changes)


def build_s_curves(contrasts: Iterable[float], lifts: Iterable[float]) -> list[ToneCurve]:
    """Return a tone curve for each (contrast, lift) pair, with the lift varying fastest.

    Args:
        contrasts: Weights of a smoothstep on display values. A weight of 1 has no finite inverse.
        lifts: Gains on the shadows, applied before the smoothstep.
    """
    gamma = Gamma()
    inputs = gamma.decode(torch.linspace(0, 1, 1025, dtype=torch.float64))
    lifted_ramps = [gamma.encode(lift_shadows(inputs, float(lift))) for lift in lifts]
    display_curves = [
        ramp.lerp(3 * ramp**2 - 2 * ramp**3, float(contrast))
        for contrast in contrasts
        for ramp in lifted_ramps
    ]
    linear_curves = gamma.decode(torch.stack(display_curves))
    return [ToneCurve.through(inputs, outputs.clamp(0, 1)) for outputs in linear_curves]


def _build_presets() -> tuple[Camera, Camera]:
    matrix = ColourMatrix.from_xyz(UPI_MATRICES.mean(0))
    shot = Shot(white_balance=(2.15, 1, 1.7), exposure=1.25, pattern="RGGB")
    generic = standard_camera(
        name="generic",
        description="A typical 14-bit camera in daylight, with an S-shaped tone curve.",
        shot=shot,
        matrix=matrix,
        tone=build_s_curves([0.75], [1])[0],
    )
    upi = Camera(
        {
            "levels": Levels(),
            "white_balance": UpiGains(),
            "demosaic": Demosaic("bilinear"),
            "highlights": UpiHighlights(),
            "matrix": matrix,
            "gamma": UpiGamma(),
            "tone": UpiTone(),
        },
        name="upi",
        description="Brooks et al. 2019 at its mean parameters. Like the paper, it does not "
        "round-trip.",
        shot=shot,
    )
    return mark_shared(generic), mark_shared(upi)


# The import may happen in inference mode, whose tensors cannot be used in a backward pass.
with torch.inference_mode(False):
    GENERIC, UPI = _build_presets()
