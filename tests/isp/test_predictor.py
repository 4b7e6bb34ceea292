"""Shot prediction by a calibrated camera, for images without metadata."""

import pickle

import pytest
import torch

import isp
from isp.predictor import Predictor
from tests.helpers import assert_close, create_asymmetric_camera, create_scene, requires_fullgraph
from tests.parity import check_raw2rgb, check_rgb2raw


@pytest.fixture
def camera():
    predictor = Predictor(
        spread=0.01 * torch.eye(4),
        limits=[[-0.05] * 4, [0.5] * 4],
        weights=0.03 * torch.randn(2, 4, 21),
        local_weights=torch.randn(2, 6),
    )
    look = isp.stages.ColourLook(0.1 * torch.randn(6, 3))
    return create_asymmetric_camera().replace(predictor=predictor, look=look)


RGB = create_scene(0, (128, 192))


@pytest.mark.parametrize("mosaic", [True, False])
def test_predicted_shot_uses_kernels_in_both_directions(camera, mosaic):
    batch = torch.stack([RGB, create_scene(1, (128, 192)) ** 2])[..., :127, :191]
    raw = check_rgb2raw((255 * batch).byte(), camera, mosaic=mosaic)
    check_rgb2raw(batch, camera, 1e-4, mosaic=mosaic)
    check_raw2rgb(raw)
    check_raw2rgb(raw.transpose().flip().crop(3, 5, 100, 90))
    assert not torch.allclose(*raw.shot.local_tone)
    assert_close(raw[1].planes, isp.rgb2raw((255 * batch[1]).byte(), camera, mosaic=mosaic).planes)


def test_raw_retains_predicted_shot(camera, tmp_path):
    raw = isp.rgb2raw(RGB, camera, mosaic=False, clip=False)
    assert_close(isp.raw2rgb(raw), RGB, 1e-4)
    assert_close(isp.raw2rgb(raw, camera), RGB, 1e-4)
    assert_close(isp.raw2rgb(raw.flip().crop(10, 20, 50, 60)), RGB.flip(-1)[:, 10:60, 20:80], 1e-4)
    raw.save(tmp_path / "raw.dng")
    for copy in (isp.read_raw(tmp_path / "raw.dng"), pickle.loads(pickle.dumps(raw))):
        assert_close(isp.raw2rgb(copy), isp.raw2rgb(raw.replace(copy.planes)), 1e-6)
        assert torch.equal(copy.camera.predict(RGB).local_tone, raw.shot.local_tone)
    without_predictor = isp.rgb2raw(RGB, camera.replace(predictor=None), mosaic=False, clip=False)
    assert_close(isp.raw2rgb(isp.Raw.stack([raw, without_predictor])), RGB, 1e-4)


def test_explicit_shot_overrides_only_its_fields(camera):
    predicted = camera.predict(RGB)
    shot = isp.rgb2raw(RGB, camera, shot=isp.Shot((3, 1, 1.2))).shot
    assert_close(shot.white_balance, (3, 1, 1.2))
    assert_close(shot.exposure, predicted.exposure)
    assert not torch.isclose(predicted.exposure, camera.shot.exposure)


def test_crop_uses_default_shot_unless_given_full_frame_shot(camera):
    crop = RGB[:, 20:60, 30:90]
    crop_geometry = isp.Shot(origin=(20, 30), frame=(128, 192))
    assert_close(isp.rgb2raw(crop, camera, shot=crop_geometry).shot.gains, camera.shot.gains)
    raw_crop = isp.rgb2raw(crop, camera, shot=camera.predict(RGB).cropped((128, 192), 20, 30))
    assert_close(raw_crop.packed, isp.rgb2raw(RGB, camera).crop(20, 30, 40, 60).packed)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_prediction_is_independent_of_orientation(camera, orientation):
    planes = isp.rgb2raw(create_scene(0, (192, 320)), mosaic=False).planes
    raw = isp.Raw(planes, isp.standard_camera(), isp.Shot(orientation=orientation))
    expected = isp.raw2rgb(raw.replace(camera=camera).upright())
    assert_close(isp.raw2rgb(raw.upright(), camera), expected, 2e-4)


def test_read_raw_predicts_same_gains_as_raw_constructor(camera):
    counts = isp.rgb2raw(RGB, camera).counts[0].numpy()
    from_counts = isp.read_raw(counts, camera=camera)
    assert not torch.isclose(from_counts.shot.exposure, camera.shot.exposure)
    assert_close(isp.Raw(from_counts.mosaic, camera).shot.gains, from_counts.shot.gains)


def test_prediction_passes_gradcheck(camera):
    rgb = (0.2 + 0.6 * torch.rand(3, 4, 4, dtype=torch.float64)).requires_grad_()
    camera = camera.double()
    assert torch.autograd.gradcheck(lambda x: isp.rgb2raw(x, camera).packed, rgb)


@requires_fullgraph
def test_prediction_compiles_without_graph_breaks(camera):
    compiled = torch.compile(
        lambda x: isp.rgb2raw(x, camera).packed, backend="eager", fullgraph=True
    )
    assert_close(compiled(RGB), isp.rgb2raw(RGB, camera).packed, 1e-4)


def test_prediction_does_not_synchronise_device(camera):
    # Reading a value of a meta tensor raises.
    assert isp.raw2rgb(isp.rgb2raw(RGB.to("meta"), camera)).is_meta


def test_sample_is_reproducible_with_seed(camera):
    assert torch.equal(camera.sample((3,), 1).gains, camera.sample((3,), 1).gains)


def test_sampled_shots_give_batched_raw(camera):
    assert isp.rgb2raw(RGB, camera, shot=camera.sample((3,))).batch_shape == (3,)


def test_sample_requires_predictor():
    with pytest.raises(ValueError, match="not calibrated"):
        isp.load_camera().sample()


def test_state_dict_includes_shot_noise_and_predictor(camera):
    restored = create_asymmetric_camera().replace(shot=isp.Shot(pattern="GRBG"), noise=None)
    restored.load_state_dict(camera.state_dict())
    assert torch.equal(isp.rgb2raw(RGB, restored).packed, isp.rgb2raw(RGB, camera).packed)
    assert_close(restored.noise.shot, camera.noise.shot)
