"""`Model`: its conversions, its shots, and its use in place of a camera."""

import json

import pytest
import torch
from typer.testing import CliRunner

import isp
import learned
from isp.cli import app
from tests.helpers import PATTERNS, assert_close, create_scene, randomise_zero_weights
from tests.learned.models.helpers import MODEL_NAMES, NETWORK_NAMES, build_randomised_model


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("camera", ["generic", "canon-s40"])
def test_model_initial_output_equals_camera_output(name, camera):
    image = create_scene(0)
    model = learned.build(name, camera)
    assert_close(isp.rgb2raw(image, model).packed, isp.rgb2raw(image, camera).packed, 1e-4)


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_forward_model_corrects_only_forward_direction(name):
    raw = isp.rgb2raw(create_scene(0), "s7")
    model = learned.build(name, "s7", direction="forward")
    assert_close(isp.raw2rgb(raw, model), isp.raw2rgb(raw))
    randomise_zero_weights(model)
    assert (isp.raw2rgb(raw, model) - isp.raw2rgb(raw)).abs().mean() > 1e-4
    assert isp.raw2rgb(raw, model, dtype=torch.uint8).dtype == torch.uint8
    assert torch.equal(isp.rgb2raw(create_scene(0), model).packed, raw.packed)


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("size", [(2, 2), (5, 7), (33, 50)])
def test_model_batched_output_equals_single_output(name, size):
    model = build_randomised_model(name)
    batch = torch.rand(2, 1, 3, *size)
    for pattern in PATTERNS[1:3]:
        raws = isp.rgb2raw(batch, model, pattern=pattern)
        assert (raws.size, raws.pattern, raws.batch_shape) == (size, pattern, (2, 1))
        expected = isp.rgb2raw(batch[1, 0], model, pattern=pattern)
        assert_close(raws.mosaic[1, 0], expected.mosaic, 1e-4)


def test_model_output_is_independent_of_input_type(photo):
    model = build_randomised_model()
    array = photo[100:164, 200:290][::-1]
    tensor = torch.tensor(array.copy()).permute(2, 0, 1)
    expected = isp.rgb2raw(array, model).packed
    for image in (tensor, tensor / 255, tensor.double() / 255, array.astype("u2") * 257):
        assert_close(isp.rgb2raw(image, model).packed, expected, 5e-4)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_propagates_gradients_to_image_and_weights(name):
    model = build_randomised_model(name)
    image = create_scene(0, (32, 48)).requires_grad_()
    weights = [
        weight.requires_grad_() for key, weight in model.named_parameters() if "camera" not in key
    ]
    model(image).square().sum().backward()
    for tensor in (image, *weights):
        assert tensor.grad.isfinite().all()
        assert tensor.grad.any()


@pytest.mark.parametrize("name", ["adaptive", "nafnet"])
def test_model_accepts_empty_batch(name):
    raw = isp.rgb2raw(torch.rand(0, 3, 16, 16), build_randomised_model(name))
    assert raw.packed.shape == (0, 4, 8, 8)


def test_model_rejects_image_on_other_device():
    with pytest.raises(ValueError, match="the model is on cpu"):
        isp.rgb2raw(create_scene(0).to("meta"), build_randomised_model())


def test_predict_returns_editable_shot():
    model = build_randomised_model()
    image = create_scene(0, span=(0.1, 0.6))
    shot = model.predict(image)
    raw = isp.rgb2raw(image, model)
    assert shot.local_tone.shape == (47, 47)
    assert_close(raw.shot.gains, shot.gains)
    darker = isp.rgb2raw(image, model, shot=shot.replace(exposure=2 * shot.exposure))
    assert_close(darker.packed, raw.packed / 2)
    overridden = isp.rgb2raw(image, model, shot=isp.Shot((2, 1, 3))).shot
    assert_close(overridden.gains, torch.tensor([2, 1, 3]) * shot.exposure)


def test_adaptive_lite_is_invertible():
    image = create_scene(0, span=(0.1, 0.8))
    raw = isp.rgb2raw(image, build_randomised_model("adaptive-lite"), mosaic=False, clip=False)
    assert_close(isp.raw2rgb(raw, clip=False), image, 1e-4)


def test_adaptive_parameter_and_mac_counts_within_limits():
    parameter_count, macs_per_pixel = learned.cost_of(learned.build("adaptive"))
    assert parameter_count <= 200_000
    residual_macs_per_pixel = 9 * (18 * 24 + 2 * 24 * 24 + 24 * 4) / 4
    assert residual_macs_per_pixel < macs_per_pixel <= 5000


def test_evaluate_scores_forward_model_in_srgb():
    model = build_randomised_model("tiny", direction="forward")
    image = create_scene(0)
    raw = isp.rgb2raw(image, "p20")
    expected = isp.metrics.psnr(isp.raw2rgb(raw, model), image)
    result = isp.evaluate([(raw, image)], model, flow=None)
    assert_close(result.mean["psnr"], expected, 0.01)
    assert result.protocol.startswith("sRGB")


def test_noisy_pairs_sample_equals_crop_of_full_conversion():
    model = build_randomised_model()
    image = create_scene(3)
    sample = isp.NoisyPairs(model, crop=64, flip=False, seed=1)(image)
    top, left = sample["origin"].int().tolist()
    expected = isp.rgb2raw(image, model, pattern="RGGB").crop(top, left, 64, 64)
    assert_close(sample["clean"][:, 4:-4, 4:-4], expected.packed[:, 4:-4, 4:-4], 1e-4)
    assert_close(isp.raw2rgb(expected.packed, sample), isp.raw2rgb(expected), 1e-4)


def test_noisy_pairs_settings_depend_on_model_weights():
    first, second = (isp.NoisyPairs(build_randomised_model(), crop=64) for _ in range(2))
    assert first.get_settings() != second.get_settings()


def test_commands_accept_model_file_as_camera(tmp_path):
    model = build_randomised_model()
    model_path = tmp_path / "phone.safetensors"
    model.save(model_path)
    pair_directory = tmp_path / "pairs"
    photo_path, raw_path = pair_directory / "a.png", pair_directory / "a.dng"
    isp.write_image(photo_path, create_scene(0))

    def run_command(*arguments):
        arguments = [*arguments, "--camera", model_path, "--json"]
        result = CliRunner().invoke(app, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    run_command("rgb2raw", photo_path, "-o", raw_path)
    assert_close(isp.read_raw(raw_path).packed, isp.rgb2raw(photo_path, model).packed, 1e-3)

    evaluate_arguments = ("evaluate", pair_directory, "--align", "none")
    assert run_command(*evaluate_arguments)["mean"]["psnr"] > 60
    assert isp.evaluate(pair_directory, model.camera, flow=None).mean["psnr"] < 50
    assert run_command(*evaluate_arguments, "--ensemble")["mean"]["psnr"] < 60

    run_command("raw2rgb", raw_path, "-o", tmp_path / "developed.png")
    run_command("synthesize", photo_path, "-o", tmp_path / "samples", "--no-flip", "--workers", 2)
    clean = isp.read_raw(tmp_path / "samples/clean/00000000.dng")
    assert_close(clean.packed, isp.rgb2raw(photo_path, model, pattern="RGGB").packed, 2e-4)
