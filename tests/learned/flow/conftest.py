import cv2
import numpy as np
import pytest
import torch

import learned


@pytest.fixture(scope="package")
def pwc_small():
    return learned.load("pwc-small")


@pytest.fixture
def warped_pair(photo):
    """A crop of the photograph, a smoothly warped copy, and the flow from the copy to the crop."""
    image = np.ascontiguousarray(photo[60:300, 100:420])
    y, x = np.mgrid[:240, :320].astype(np.float32)
    flow = np.stack([14 + 5 * np.sin(y / 70), 0.05 * x - 20])
    warped = cv2.remap(
        image, x + flow[0], y + flow[1], cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )
    return image, warped, torch.from_numpy(flow)
