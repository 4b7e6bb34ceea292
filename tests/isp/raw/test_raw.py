"""The batching, metadata and argument validation of `Raw`."""

import pickle

import pytest
import torch

import isp
from tests.helpers import assert_close, create_asymmetric_camera, create_flat_image


def test_batch_keeps_per_image_metadata(photo):
    raws = [
        isp.rgb2raw(photo, "random").crop(100, 200, 32, 32),
        isp.rgb2raw(photo, "generic").flip().flip("vertical").crop(101, 201, 32, 32),
        isp.rgb2raw(
            photo[:32, :32], isp.load_camera().replace(shading=create_asymmetric_camera().shading)
        ),
    ]
    batch = torch.utils.data.default_collate([{"raw": raw} for raw in raws])["raw"]
    assert (len(batch), batch.packed.shape) == (3, (3, 4, 16, 16))
    expected = torch.stack([isp.raw2rgb(raw) for raw in raws])
    assert_close(isp.raw2rgb(batch), expected, 1e-4)
    assert_close(torch.stack([isp.raw2rgb(raw) for raw in batch]), expected, 1e-4)
    assert_close(isp.raw2rgb(batch[[2, 0]]), expected[[2, 0]], 1e-4)
    assert_close(isp.raw2rgb(isp.Raw.stack([batch, batch])[..., 1:]), expected[1:], 1e-4)


@pytest.mark.parametrize(
    "transform",
    [
        lambda raw: pickle.loads(pickle.dumps(raw)),
        lambda raw: raw.to("cpu"),
        lambda raw: raw.to(torch.float64),
        isp.Raw.detach,
        lambda raw: raw.replace(raw.packed.clone()),
        lambda raw: raw.replace(raw.mosaic),
    ],
)
@pytest.mark.parametrize(
    "camera", ["random", create_asymmetric_camera()], ids=["random", "asymmetric"]
)
def test_copies_preserve_metadata(transform, camera, photo):
    raw = isp.rgb2raw(photo, camera).crop(101, 200, 20, 20)
    assert_close(isp.raw2rgb(transform(raw)), isp.raw2rgb(raw), 1e-4)


def test_replace_keeps_sensor_position_for_odd_size():
    raw = isp.rgb2raw(create_flat_image([0.5, 0.4, 0.3], (9, 11)), create_asymmetric_camera())
    assert_close(
        isp.raw2rgb(raw.replace(raw.packed)), create_flat_image([0.5, 0.4, 0.3], (8, 10)), 1e-4
    )


def test_methods_reject_invalid_arguments():
    raw = isp.Raw(torch.rand(1, 8, 8))
    for invalid_call, message in [
        (lambda: raw.crop(4, 4, 8, 2), "does not lie within"),
        (lambda: raw.flip("sideways"), "horizontal, vertical"),
        (lambda: raw.replace(torch.rand(4, 8, 8)), "new pixels cover"),
        (lambda: isp.Raw.stack([raw, raw.flip()]), "to_pattern"),
        (lambda: isp.Raw.stack([raw, raw.replace(camera="upi")]), "stages"),
        (lambda: isp.Raw(torch.rand(3, 8, 8)).packed, "linear"),
    ]:
        with pytest.raises(ValueError, match=message):
            invalid_call()


def test_shot_is_read_only():
    raw = isp.Raw(torch.rand(1, 8, 8))
    with pytest.raises(AttributeError, match="read-only"):
        raw.shot.exposure = 2


def test_replace_rejects_pixels_without_metadata_batch_axes():
    raws = isp.rgb2raw(torch.rand(3, 3, 8, 8), "random")
    with pytest.raises(ValueError, match=r"batch shape \(3,\)"):
        raws.replace(raws.packed[0])


@pytest.mark.parametrize(
    ("value", "white"), [(-0.1, 16383), (4.2, 16383), (0.5, 2**24 - 1), (torch.nan, 16383)]
)
def test_counts_reject_values_outside_uint16(value, white):
    planes = torch.zeros(4, 4, 4)
    planes[2, 1, 3] = value
    raw = isp.Raw(planes, isp.standard_camera(levels=isp.stages.Levels(512, white)))
    with pytest.raises(ValueError, match="uint16 cannot hold"):
        _ = raw.counts


def test_counts_cover_uint16_range():
    counts = torch.tensor([[[0, 1], [65534, 65535]]])
    assert torch.equal(isp.Raw((counts - 512) / (16383 - 512)).counts.long(), counts)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("suffix", [".dng", ".npy", ".png"])
def test_save_preserves_outliers_in_any_float_dtype(dtype, suffix, tmp_path):
    planes = torch.full((4, 160, 160), 0.75, dtype=dtype)  # The sum overflows float16.
    planes[0, 0, :2] = torch.tensor([-0.3, 5.5])
    isp.Raw(planes).save(tmp_path / f"raw{suffix}")
    assert_close(isp.read_raw(tmp_path / f"raw{suffix}").planes, planes, 1e-4)


@pytest.mark.parametrize("black", [0, 512])
def test_counts_and_normalised_values_are_not_interchangeable(black, photo):
    camera = isp.load_camera().replace(levels=isp.stages.Levels(black, 16383))
    raw = isp.rgb2raw(photo[:32, :32], camera)
    for counts in (raw.counts.float(), raw.plane_counts.float(), raw.planes * 15871 + 512):
        for create_raw in (isp.Raw, raw.replace):
            with pytest.raises(ValueError, match="are sensor counts"):
                create_raw(counts)
    with pytest.raises(ValueError, match="expected sensor counts"):
        camera(raw.mosaic)
    with pytest.raises(ValueError, match="expected sensor counts"):
        isp.read_raw(raw.mosaic, pattern="RGGB", black=black, white=1023)
    with pytest.raises(TypeError, match="must be floats"):
        camera.inverse(isp.raw2rgb(raw, dtype=torch.uint8))


def test_scale_checks_accept_unclipped_and_dark_images():
    planes = torch.linspace(0, 100, 256).view(4, 8, 8)
    assert isp.Raw(planes).crop(14, 14, 2, 2).replace(exposure=2).planes.min() > 16
    dark_frame = torch.eye(4)[None]
    raw = isp.read_raw(dark_frame, pattern="RGGB", black=0, white=1023)
    assert_close(raw.mosaic, dark_frame / 1023, 1e-9)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_raw2rgb_rejects_non_finite_pixels_on_every_backend(value, fast):
    planes = torch.full((4, 8, 8), 0.25)
    planes[1, 3, 5] = value
    with pytest.raises(ValueError, match="NaN or infinity"):
        isp.raw2rgb(isp.Raw(planes), fast=fast)


def test_raw2rgb_propagates_nan_if_pixels_require_gradients():
    planes = torch.full((4, 8, 8), torch.nan, requires_grad=True)
    assert isp.raw2rgb(isp.Raw(planes)).isnan().all()
