"""PWC-Net, imported from a checkpoint with the public layout."""

import itertools

import pytest
import torch
from torch.nn.functional import conv2d, conv_transpose2d, interpolate, leaky_relu

import learned
from learned.flow import warp
from tests.helpers import assert_close
from tests.learned.flow.reference import compute_reference_cost_volume


def list_pyramid_layers(level):
    """Return the checkpoint's layer names for a pyramid level, in execution order."""
    suffixes = ["aa", "a", "b"] if level == 6 else ["a", "aa", "b"]
    return [f"conv{level}{suffix}" for suffix in suffixes]


def list_checkpoint_shapes():
    """Return the weight shape of each layer of NVlabs' checkpoint."""
    shapes = {}
    pyramid_widths = [3, 16, 32, 64, 96, 128, 196]
    for level in range(1, 7):
        in_channels = pyramid_widths[level - 1]
        for name in list_pyramid_layers(level):
            shapes[f"{name}.0"] = (pyramid_widths[level], in_channels, 3, 3)
            in_channels = pyramid_widths[level]
    for level in (6, 5, 4, 3, 2):
        in_channels = 81 if level == 6 else 81 + pyramid_widths[level] + 4
        for index, out_channels in enumerate([128, 128, 96, 64, 32]):
            shapes[f"conv{level}_{index}.0"] = (out_channels, in_channels, 3, 3)
            in_channels += out_channels
        shapes[f"predict_flow{level}"] = (2, in_channels, 3, 3)
        shapes[f"deconv{level}"] = (2, 2, 4, 4)
        if level > 2:
            shapes[f"upfeat{level}"] = (in_channels, 2, 4, 4)
    refiner_widths = [in_channels, 128, 128, 128, 96, 64, 32]
    for index, (in_channels, out_channels) in enumerate(itertools.pairwise(refiner_widths), 1):
        shapes[f"dc_conv{index}.0"] = (out_channels, in_channels, 3, 3)
    shapes["dc_conv7"] = (2, 32, 3, 3)
    return shapes


def create_random_checkpoint():
    """Return random weights with the keys and shapes of NVlabs' checkpoint."""
    tensors = {}
    for name, shape in list_checkpoint_shapes().items():
        out_channels, in_channels, _, kernel_size = shape
        if kernel_size == 4:  # A transposed convolution.
            in_channels, out_channels = out_channels, in_channels
        tensors[f"{name}.weight"] = torch.randn(shape) / (4 * in_channels) ** 0.5
        tensors[f"{name}.bias"] = 0.01 * torch.randn(out_channels)
    return tensors


def run_reference_pwc(weights, first, second):
    """Run PWC-Net on 128x128 images directly from the checkpoint's keys."""

    def apply_layer(name, x, stride=1, dilation=1, convolve=conv2d):
        has_activation = f"{name}.0.weight" in weights
        key = f"{name}.0" if has_activation else name
        weight, bias = weights[f"{key}.weight"], weights[f"{key}.bias"]
        y = convolve(x, weight, bias, stride=stride, padding=dilation, dilation=dilation)
        return leaky_relu(y, 0.1) if has_activation else y

    pyramid = [torch.cat([first, second])[:, [2, 1, 0]]]
    for level in range(1, 7):
        x = pyramid[-1]
        for name, stride in zip(list_pyramid_layers(level), (2, 1, 1), strict=True):
            x = apply_layer(name, x, stride)
        pyramid.append(x)
    flow = None
    for level, scale in {6: None, 5: 0.625, 4: 1.25, 3: 2.5, 2: 5.0}.items():
        first_features, second_features = pyramid[level].chunk(2)
        context = []
        if scale:
            flow = apply_layer(f"deconv{level + 1}", flow, 2, convolve=conv_transpose2d)
            upsampled = apply_layer(f"upfeat{level + 1}", x, 2, convolve=conv_transpose2d)
            context = [first_features, flow, upsampled]
            is_inside = warp(torch.ones_like(second_features), flow * scale) > 0.999
            second_features = warp(second_features, flow * scale) * is_inside
        costs = compute_reference_cost_volume(first_features, second_features, 4)
        x = torch.cat([leaky_relu(costs, 0.1), *context], 1)
        for index in range(5):
            x = torch.cat([apply_layer(f"conv{level}_{index}", x), x], 1)
        flow = apply_layer(f"predict_flow{level}", x)
    for index, dilation in enumerate([1, 2, 4, 8, 16, 1, 1], 1):
        x = apply_layer(f"dc_conv{index}", x, dilation=dilation)
    return 20 * interpolate(flow + x, scale_factor=4, mode="bilinear")


def test_imported_pwc_matches_reference_implementation(tmp_path):
    weights = create_random_checkpoint()
    first, second = torch.rand(2, 1, 3, 128, 128)
    # The public file predates torch 1.6 and its zip format.
    torch.save(weights, tmp_path / "pwc_net.pth.tar", _use_new_zipfile_serialization=False)
    learned.save(learned.import_pwc(tmp_path / "pwc_net.pth.tar"), tmp_path / "pwc.safetensors")
    network = learned.load(tmp_path / "pwc.safetensors")
    assert round(sum(parameter.numel() for parameter in network.parameters()), -3) == 9_374_000
    expected = run_reference_pwc(weights, first, second)
    assert expected.std() > 0.5
    assert_close(network(first, second), expected, 2e-3)
    assert network(first[..., :37, :70], second[..., :37, :70]).shape == (1, 2, 37, 70)


def test_import_pwc_rejects_non_tensor_objects(tmp_path):
    torch.save({"conv1a.0.weight": range(3)}, tmp_path / "object.pth")
    with pytest.raises(ValueError, match=r"object\.pth"):
        learned.import_pwc(tmp_path / "object.pth")


def test_import_pwc_rejects_mismatched_weights():
    with pytest.raises(ValueError, match="do not fit"):
        learned.import_pwc({"conv1a.0.weight": torch.ones(1)})
