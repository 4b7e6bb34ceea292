"""Test videos that are encoded without this library."""

import av
import numpy as np

COLOUR = np.array([0.8, 0.3, 0.15])
# The luma coefficients of red and blue.
BT709_COEFFICIENTS = (0.2126, 0.0722)


def write_flat_video(
    path, size=(32, 48), coefficients=BT709_COEFFICIENTS, is_full_range=False, frame_count=3, **tags
):
    """Write `COLOUR` losslessly, converted to Y'CbCr with the formulas of the standards."""
    red, _, blue = COLOUR
    red_weight, blue_weight = coefficients
    luma = COLOUR @ [red_weight, 1 - red_weight - blue_weight, blue_weight]
    chroma = np.array([(blue - luma) / (1 - blue_weight), (red - luma) / (1 - red_weight)]) / 2
    if is_full_range:
        codes = [255 * luma, *(128 + 255 * chroma)]
    else:
        codes = [16 + 219 * luma, *(128 + 224 * chroma)]
    planes = np.broadcast_to(np.round(codes).astype(np.uint8)[:, None, None], (3, *size)).copy()
    container_options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=container_options) as container:
        stream = container.add_stream("libx264", 30, {"qp": "0"}, pix_fmt="yuv444p")
        stream.codec_context.height, stream.codec_context.width = size
        for name, value in (tags | {"color_range": 2 if is_full_range else 1}).items():
            setattr(stream.codec_context, name, value)
        for _ in range(frame_count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv444p")))
        container.mux(stream.encode())
    return path
