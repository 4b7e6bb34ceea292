"""Building blocks of the networks. They take feature maps (B, C, h, w)."""

from learned.layers.attention import ChannelAttention, DualAttention, SpatialAttention
from learned.layers.basic import (
    Lambda,
    Residual,
    build_conv,
    build_conv_stack,
    build_leaky_relu,
    build_projection,
    build_relu,
    repeat_block,
    zero_init,
)
from learned.layers.colour_map import GlobalColourMap
from learned.layers.convolution import DoubleConv, HinBlock, NafBlock, SpectralConv
from learned.layers.encoder_decoder import (
    EncoderDecoder,
    build_strided_downsampler,
    build_transposed_upsampler,
    get_doubling_widths,
)
from learned.layers.normalisation import ChannelNorm, InstanceNorm, WindowMean
from learned.layers.residual import (
    DenseBlock,
    build_attention_block,
    build_residual_block,
    build_residual_group,
)
from learned.layers.wavelets import apply_haar, build_wavelet_unet, invert_haar

__all__ = [
    "ChannelAttention",
    "ChannelNorm",
    "DenseBlock",
    "DoubleConv",
    "DualAttention",
    "EncoderDecoder",
    "GlobalColourMap",
    "HinBlock",
    "InstanceNorm",
    "Lambda",
    "NafBlock",
    "Residual",
    "SpatialAttention",
    "SpectralConv",
    "WindowMean",
    "apply_haar",
    "build_attention_block",
    "build_conv",
    "build_conv_stack",
    "build_leaky_relu",
    "build_projection",
    "build_relu",
    "build_residual_block",
    "build_residual_group",
    "build_strided_downsampler",
    "build_transposed_upsampler",
    "build_wavelet_unet",
    "get_doubling_widths",
    "invert_haar",
    "repeat_block",
    "zero_init",
]
