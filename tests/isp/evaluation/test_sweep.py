"""The memory use and the scores of a sweep over scales."""

import pytest
import torch

from isp import metrics
from isp.evaluation.sweep import Sweep


def test_sweep_does_not_convert_whole_images_at_scale_one():
    generator = torch.Generator().manual_seed(0)
    test = torch.randint(200, (3, 170, 180), generator=generator).byte()
    reference = test + torch.randint(50, test.shape, generator=generator).byte()
    dtypes = []

    def record_dtype(test, reference, **options):
        dtypes.append(test.dtype)
        return metrics.ms_ssim(test, reference, **options)

    sweep = Sweep.create(metrics.Metric("recorder", record_dtype, higher_is_better=True), [1])
    expected = metrics.ms_ssim(test / 255, reference / 255).item()
    assert sweep.score_pair(test, reference).item() == pytest.approx(expected, abs=1e-6)
    assert dtypes == [torch.uint8]
