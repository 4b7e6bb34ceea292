"""The cameras of measured sensors."""

import numpy as np
import torch

import isp
from tests.helpers import assert_close


def test_sensor_matches_published_matrix():
    # Adobe's D65 matrix for the Sony RX100 IV, which is also UPI's fourth.
    published = np.array(
        [[0.6596, -0.2079, -0.0562], [-0.4782, 1.3016, 0.1933], [-0.0970, 0.1581, 0.5181]]
    )
    neutral = published @ [0.9568, 1, 0.9215]  # Under D55.
    camera = isp.load_camera("sony-dsc-rx100m4")
    assert_close(camera.shot.white_balance / torch.tensor(neutral[1] / neutral), 1, 0.15)
    assert_close(
        camera.matrix.to_camera(), isp.stages.ColourMatrix.from_xyz(published).to_camera(), 0.1
    )


def test_camera_names_lists_all_sensors():
    assert (
        sum("measured colours" in description for description in isp.camera_names().values()) == 52
    )
