"""VGG16 and AlexNet feature extractors, evaluated in tiles so that large images fit in memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from isp.metrics.masking import pool_weights, sum_weights
from isp.metrics.pretrained import HUGGING_FACE_URL, Weights, WeightSource
from isp.metrics.winograd import apply_convolution

MAX_TILE_ELEMENTS = 2**23  # In the largest feature map of a tile, excluding its margins.
MAX_STRIP_ELEMENTS = 2**18
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
VGG16_URL = (
    f"{HUGGING_FACE_URL}timm/vgg16.tv_in1k/resolve/"
    "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f/model.safetensors"
)


class Conv(NamedTuple):
    """A convolution followed by a ReLU.

    Attributes:
        feature_index: Its index in torchvision's `features` module.
        is_compared: Whether the metrics compare its output.
    """

    feature_index: int
    out_channels: int
    is_compared: bool = False
    kernel_size: int = 3
    stride: int = 1
    padding: int = 1

    @property
    def name(self) -> str:
        """The prefix of its keys in torchvision's state dict."""
        return f"features.{self.feature_index}"

    @property
    def receptive_radius(self) -> int:
        """The number of input pixels that the kernel extends in either direction."""
        return max(self.padding, self.kernel_size - 1 - self.padding)


class Pool(NamedTuple):
    """A pooling layer that halves the resolution."""

    apply: Callable[[Tensor], Tensor]
    receptive_radius: int
    stride: int = 2


type Segment = Sequence[Conv | Pool]


class Backbone(NamedTuple):
    """A feature extractor.

    Attributes:
        segments: The layers, in groups that are each evaluated tile by tile. The feature map of
            a whole image is stored only between two segments.
        least_side: The minimum height and width of the input.
        hash_prefix: The prefix of the SHA-256 of the file at `url`, if it is verified.
    """

    name: str
    url: str
    segments: Sequence[Segment]
    min_size: int
    hash_prefix: str | None = None

    @property
    def convolutions(self) -> list[Conv]:
        """The convolutions of all segments, in order."""
        return [layer for segment in self.segments for layer in segment if isinstance(layer, Conv)]

    @property
    def source(self) -> WeightSource:
        """The location and the shapes of its weights."""
        layer_shapes = []
        in_channels = 3
        for conv in self.convolutions:
            shape = (conv.out_channels, in_channels, conv.kernel_size, conv.kernel_size)
            layer_shapes.append((conv.name, shape))
            in_channels = conv.out_channels
        return WeightSource(self.name, self.url, tuple(layer_shapes), self.hash_prefix)


def build_vgg16(pool: Pool) -> Backbone:
    """Build VGG16 with the pooling layer `pool`. The last convolution of each block is compared."""

    def build_block(first_index: int, depth: int, channels: int) -> list[Conv]:
        return [
            Conv(first_index + 2 * index, channels, is_compared=index == depth - 1)
            for index in range(depth)
        ]

    first_segment: Segment = [
        *build_block(0, depth=2, channels=64),
        pool,
        *build_block(5, depth=2, channels=128),
        pool,
        *build_block(10, depth=3, channels=256),
        pool,
    ]
    second_segment: Segment = [
        *build_block(17, depth=3, channels=512),
        pool,
        *build_block(24, depth=3, channels=512),
    ]
    return Backbone("VGG16", VGG16_URL, [first_segment, second_segment], min_size=16)


VGG = build_vgg16(Pool(partial(max_pool2d, kernel_size=2), receptive_radius=0))
_OVERLAPPING_POOL = Pool(partial(max_pool2d, kernel_size=3, stride=2), receptive_radius=2)
ALEX = Backbone(
    "AlexNet",
    "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
    [
        [
            Conv(0, 64, is_compared=True, kernel_size=11, stride=4, padding=2),
            _OVERLAPPING_POOL,
            Conv(3, 192, is_compared=True, kernel_size=5, padding=2),
            _OVERLAPPING_POOL,
        ],
        [
            Conv(6, 384, is_compared=True),
            Conv(8, 256, is_compared=True),
            Conv(10, 256, is_compared=True),
        ],
    ],
    min_size=31,
    hash_prefix="7be5be79",
)


class _Span(NamedTuple):
    """The extent of a tile along one axis.

    Attributes:
        input_slice: The input pixels that the tile reads, including its margins.
        start: The start of the interior, which excludes the margins, relative to `input_slice`.
        stop: The end of the interior, likewise; None for the last tile.
    """

    input_slice: slice
    start: int
    stop: int | None

    def get_interior(self, stride: int) -> slice:
        """Return the interior of the tile in a feature map with the cumulative `stride`."""
        stop = None if self.stop is None else self.stop // stride
        return slice(self.start // stride, stop)

    def get_offset(self, stride: int) -> int:
        """Return the start of the interior in the whole feature map with that `stride`."""
        offset: int = (self.input_slice.start + self.start) // stride
        return offset


def compute_feature_means(
    backbone: Backbone,
    weights: Weights,
    pair: Sequence[Tensor],
    sum_over_tile: Callable[[int, Tensor, Tensor, Tensor | None], Tensor],
    mask: Tensor | None = None,
) -> list[Tensor]:
    """Compute the spatial mean of a function of two batches' features, for each compared layer.

    Args:
        backbone: The feature extractor.
        weights: Its weights, from `load_pretrained`.
        pair: Two sRGB batches (B, 3, H, W).
        sum_over_tile: Takes the layer's index among the compared layers, a feature tile
            (B, C, h, w) of each batch and its weights (B, 1, h, w) or None, and returns the
            weighted sum (..., B, C') of the function over the tile.
        mask: The weight (B, 1, H, W) of each pixel.
    """
    compared_layers = [conv for conv in backbone.convolutions if conv.is_compared]
    sums = [pair[0].new_zeros(())] * len(compared_layers)
    pixel_counts: list[Tensor | int] = [0] * len(compared_layers)
    layer_masks = []
    total_stride = 1
    for layer in chain(*backbone.segments):
        total_stride *= layer.stride
        if layer in compared_layers:
            layer_masks.append(pool_weights(mask, total_stride))

    def process_tile(
        segment: Segment, inputs: Sequence[Tensor], rows: _Span, columns: _Span
    ) -> list[Tensor]:
        """Accumulate one tile into `sums`, and return the interior of the segment's outputs."""
        tiles = [batch[..., rows.input_slice, columns.input_slice] for batch in inputs]
        if segment is backbone.segments[0]:
            tiles = [_normalise_rgb(tile) for tile in tiles]
        stride = 1
        for layer in segment:
            tiles = [_apply_layer(layer, tile, weights) for tile in tiles]
            stride *= layer.stride
            interiors = [
                tile[..., rows.get_interior(stride), columns.get_interior(stride)] for tile in tiles
            ]
            if layer in compared_layers:
                index = compared_layers.index(layer)
                tile_mask = layer_masks[index]
                if tile_mask is not None:
                    top, left = rows.get_offset(stride), columns.get_offset(stride)
                    height, width = interiors[0].shape[-2:]
                    tile_mask = tile_mask[..., top : top + height, left : left + width]
                a, b = interiors
                tile_sum = sum_over_strips(partial(sum_over_tile, index), a, b, tile_mask)
                sums[index] = sums[index] + tile_sum
                pixel_counts[index] = pixel_counts[index] + sum_weights(a, tile_mask)
        return interiors

    *inner_segments, last_segment = backbone.segments
    for segment in inner_segments:
        pair = _assemble_tiles(partial(process_tile, segment, pair), pair[0].shape[-2:], segment)
    for rows, columns in _iterate_tiles(pair[0].shape[-2:], last_segment):
        process_tile(last_segment, pair, rows, columns)
    return [total / count for total, count in zip(sums, pixel_counts, strict=True)]


def sum_over_strips(
    sum_over_strip: Callable[[Tensor, Tensor, Tensor | None], Tensor],
    a: Tensor,
    b: Tensor,
    mask: Tensor | None,
) -> Tensor:
    """Add up `sum_over_strip` over horizontal strips whose temporaries fit in the CPU cache."""
    strip_height = a.shape[-2]
    if a.is_cpu:
        strip_height = max(MAX_STRIP_ELEMENTS // a[..., 0, :].numel(), 1)
    a_strips = a.split(strip_height, -2)
    mask_strips = [None] * len(a_strips) if mask is None else mask.split(strip_height, -2)
    strips = zip(a_strips, b.split(strip_height, -2), mask_strips, strict=True)
    return torch.stack([sum_over_strip(*strip) for strip in strips]).sum(0)


def _iterate_tiles(size: Sequence[int], segment: Segment) -> Iterator[tuple[_Span, _Span]]:
    height, width = size
    return product(_iterate_spans(height, segment), _iterate_spans(width, segment))


def _iterate_spans(length: int, segment: Segment) -> Iterator[_Span]:
    """Split an axis at multiples of the segment's stride, with margins for its receptive field."""
    stride = 1
    receptive_radius = 0
    elements_per_pixel = 0.0
    for layer in segment:
        receptive_radius += stride * layer.receptive_radius
        stride *= layer.stride
        if isinstance(layer, Conv):
            elements_per_pixel = max(elements_per_pixel, layer.out_channels / stride**2)

    tile_count = math.ceil(length / math.sqrt(MAX_TILE_ELEMENTS / elements_per_pixel))
    tile_size = stride * math.ceil(length / tile_count / stride)
    margin = stride * math.ceil(receptive_radius / stride)
    starts = range(0, max(length - margin, 1), tile_size)
    for start in starts:
        input_start = max(start - margin, 0)
        interior_start = start - input_start
        if start == starts[-1]:
            yield _Span(slice(input_start, None), interior_start, None)
        else:
            input_slice = slice(input_start, start + tile_size + margin)
            yield _Span(input_slice, interior_start, interior_start + tile_size)


def _assemble_tiles(
    process_tile: Callable[[_Span, _Span], list[Tensor]], size: Sequence[int], segment: Segment
) -> list[Tensor]:
    """Assemble the output of `segment` for each batch from its tiles. `size` is the input size."""
    stride = math.prod(layer.stride for layer in segment)
    # An upper bound, however the layers round their output sizes.
    max_height, max_width = (math.ceil(length / stride) for length in size)
    outputs: list[Tensor] = []
    for rows, columns in _iterate_tiles(size, segment):
        tiles = process_tile(rows, columns)
        batch_size, channel_count, height, width = tiles[0].shape
        if not outputs:
            channels_last_shape = (batch_size, max_height, max_width, channel_count)
            outputs = [tile.new_empty(channels_last_shape).movedim(-1, 1) for tile in tiles]
        top, left = rows.get_offset(stride), columns.get_offset(stride)
        for output, tile in zip(outputs, tiles, strict=True):
            output[..., top : top + height, left : left + width] = tile
    # The last tile ends at the bottom right corner.
    return [output[..., : top + height, : left + width] for output in outputs]


def _normalise_rgb(rgb: Tensor) -> Tensor:
    mean = rgb.new_tensor(IMAGENET_MEAN)[:, None, None]
    std = rgb.new_tensor(IMAGENET_STD)[:, None, None]
    return ((rgb - mean) / std).contiguous(memory_format=torch.channels_last)


def _apply_layer(layer: Conv | Pool, features: Tensor, weights: Weights) -> Tensor:
    if isinstance(layer, Pool):
        return layer.apply(features)
    return apply_convolution(features, weights, layer.name, layer.stride, layer.padding).relu_()
