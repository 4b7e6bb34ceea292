"""White balance and exposure."""

from torch import Tensor

from isp.core.shot import Shot
from isp.stages.base import Form, Gain


class WhiteBalance(Gain):
    """Multiply each channel by the shot's `white_balance` and `exposure`.

    The input may be a mosaic, per-site planes or RGB. Values are not clipped. The stage has no
    parameters.
    """

    form = Form.CHANNEL_GAIN

    def compute_gain(self, x: Tensor, shot: Shot) -> Tensor:
        return shot.broadcast_to_cfa(shot.gains[..., None, None], x)
