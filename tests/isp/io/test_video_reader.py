"""Decoding videos, and finding clips in a directory."""

from fractions import Fraction

import av
import numpy as np
import pytest

import isp
from isp.io.video_reader import find_clips
from tests.helpers import assert_close
from tests.isp.io.helpers import convert_to_srgb
from tests.isp.io.video_helpers import COLOUR, write_flat_video

BT601_COEFFICIENTS = (0.299, 0.114)


@pytest.mark.parametrize(
    "options",
    [
        {"colorspace": 1},
        {"colorspace": 1, "is_full_range": True},
        {"colorspace": 6, "coefficients": BT601_COEFFICIENTS},
        {"coefficients": BT601_COEFFICIENTS},
        {"size": (720, 32)},
        {"size": (32, 1280)},
    ],
    ids=["BT.709", "full range", "BT.601", "untagged SD", "untagged HD", "untagged wide"],
)
def test_read_frames_applies_colour_tags(tmp_path, options):
    frames = list(isp.read_frames(write_flat_video(tmp_path / "a clip é.mp4", **options)))
    assert len(frames) == 3
    assert_close(frames[2].copy(), 255 * COLOUR, 1.6)


@pytest.mark.parametrize(
    ("pixel_format", "dtype", "code_scale", "tolerance"),
    [("yuv420p", "u1", 1, 0.5), ("yuv420p10le", "<u2", 4, 0.02)],
)
def test_read_frames_decodes_subsampled_greys_exactly(
    tmp_path, pixel_format, dtype, code_scale, tolerance
):
    lumas = np.array([16, 60, 128, 200, 235])
    path = tmp_path / "grey.mkv"
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 30, height=32, width=32, pix_fmt=pixel_format)
        for luma in lumas:
            frame = av.VideoFrame(32, 32, pixel_format)
            for plane, code in zip(frame.planes, (luma, 128, 128), strict=True):
                element_count = plane.buffer_size // np.dtype(dtype).itemsize
                plane.update(np.full(element_count, code_scale * code, dtype))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    frames = np.stack(list(isp.read_frames(path)))
    greys = 255.0 * frames / np.iinfo(dtype).max
    assert_close(greys, (255 * (lumas - 16) / 219)[:, None, None, None], tolerance)


@pytest.mark.parametrize(
    ("pixel_format", "bit_depth"),
    [("gbrp16le", 16), ("gbrp10le", 10), ("gray16le", 16), ("gray10le", 10), ("yuv420p12le", 12)],
)
def test_read_frames_scales_deep_full_range_exactly(tmp_path, pixel_format, bit_depth):
    codes = np.array([0, 0.3, 0.99, 1]) * (2**bit_depth - 1) // 1
    with av.open(path := tmp_path / "deep.mkv", "w") as container:
        stream = container.add_stream("ffv1", 30, height=16, width=16, pix_fmt=pixel_format)
        stream.codec_context.color_range = 2
        for code in codes:
            frame = av.VideoFrame(16, 16, pixel_format)
            frame.color_range = 2
            for index, plane in enumerate(frame.planes):
                value = 2 ** (bit_depth - 1) if index and "yuv" in pixel_format else code
                plane.update(np.full(plane.buffer_size // 2, value, "<u2"))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    expected = codes[:, None, None, None] * 65535 / (2**bit_depth - 1)
    assert_close(np.stack(list(isp.read_frames(path))), expected, 1)


def test_read_frames_converts_wide_gamut_to_srgb(tmp_path):
    path = write_flat_video(tmp_path / "p3.mp4", colorspace=1, color_primaries=12)
    assert_close(next(isp.read_frames(path)), 255 * convert_to_srgb(COLOUR, "Display P3"), 3)


@pytest.mark.parametrize("codec", ["mpeg4", "libx264"])
def test_read_frames_distinguishes_dropped_frames_from_truncation_in_avi(tmp_path, codec):
    timestamps = [0, 1, 2, 5, 6, 9, 10, 11, 20]
    with av.open(path := tmp_path / "a.avi", "w") as container:
        stream = container.add_stream(codec, 30, height=16, width=16, pix_fmt="yuv420p")
        for timestamp in timestamps:
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), timestamp, np.uint8), "rgb24")
            frame.pts, frame.time_base = timestamp, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert len(list(isp.read_frames(path))) == len(timestamps)
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b"00dc", 0, content.index(b"idx1"))])
    with pytest.raises(ValueError, match="truncated: it ends after 8 frames"):
        list(isp.read_frames(path))


def test_read_frames_rejects_truncated_mp4(tmp_path):
    content = write_flat_video(tmp_path / "complete.mp4", frame_count=40).read_bytes()
    (tmp_path / "truncated.mp4").write_bytes(content[:-200])
    with pytest.raises(ValueError, match=r"truncated\.mp4: .*truncated"):
        list(isp.read_frames(tmp_path / "truncated.mp4"))


def test_read_frames_rejects_truncated_mkv(tmp_path):
    content = write_flat_video(tmp_path / "complete.mkv", frame_count=90).read_bytes()
    (tmp_path / "truncated.mkv").write_bytes(content[: len(content) * 2 // 3])
    assert len(list(isp.read_frames(tmp_path / "complete.mkv"))) == 90
    with pytest.raises(ValueError, match="truncated"):
        list(isp.read_frames(tmp_path / "truncated.mkv"))


def test_read_frames_rejects_non_video_file(tmp_path):
    (tmp_path / "text.mp4").write_text("no video")
    with pytest.raises(ValueError, match=r"text\.mp4: .*Invalid data"):
        list(isp.read_frames(tmp_path / "text.mp4"))


def test_read_frames_rejects_hdr_video(tmp_path):
    with pytest.raises(ValueError, match=r"hdr\.mp4: .*HDR"):
        list(isp.read_frames(write_flat_video(tmp_path / "hdr.mp4", color_trc=18)))


def test_read_frames_rejects_missing_file_before_iteration(tmp_path):
    with pytest.raises(FileNotFoundError):
        isp.read_frames(tmp_path / "missing.mp4")


def test_read_frames_reports_skipped_files(tmp_path):
    isp.write_image(tmp_path / "1.png", np.zeros((2, 2, 3), np.uint8))
    (tmp_path / "2.exr").touch()
    with pytest.warns(UserWarning, match=r"skipped 1 file of another type: \.exr"):
        assert len(list(isp.read_frames(tmp_path))) == 1


def test_find_clips_ignores_covers_and_thumbnails(tmp_path):
    for name in ("cover.png", "a.mp4", "a.jpg", "b/1.png", "b/2.png", "b/preview.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_clips(tmp_path) == [tmp_path / name for name in ("a.mp4", "b", "b/preview.mp4")]
