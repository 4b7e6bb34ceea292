"""Encoding videos with the geometry, timestamps and audio of a source video."""

from fractions import Fraction

import av
import numpy as np
import pytest

import isp
from isp.io.video_writer import open_video_writer
from tests.helpers import assert_close
from tests.isp.io.video_helpers import COLOUR


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_video_round_trip_applies_orientation_to_frames_and_pixel_aspect(
    tmp_path, degrees, is_mirrored
):
    image = np.zeros((16, 32, 3), np.uint8)
    image[:8, :8] = 255
    source_path = tmp_path / "source.mp4"
    with av.open(source_path, "w") as container:
        stream = container.add_stream("libx264", 30, {"qp": "0"}, height=16, width=32)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        stream.set_display_rotation(degrees, is_mirrored)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    (frame,) = isp.read_frames(source_path)
    rotated = np.rot90(image, degrees // 90)
    expected = rotated[:, ::-1] if is_mirrored else rotated
    assert_close(frame.copy(), expected.copy(), 3)

    with open_video_writer(tmp_path / "output.mp4", source_path, False) as write_frame:
        write_frame(frame)
    expected_aspect = Fraction(3, 4) if degrees % 180 else Fraction(4, 3)
    with av.open(tmp_path / "output.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio == expected_aspect


def test_video_writer_copies_timestamps_and_audio_from_source(tmp_path):
    timestamps_ms = [0, 30, 70, 90, 200]
    time_base = Fraction(1, 1000)
    source_path = tmp_path / "source.mkv"
    output_path = tmp_path / "output.mp4"
    with av.open(source_path, "w") as container:
        video_stream = container.add_stream("libx264", 30, height=32, width=32, time_base=time_base)
        audio_stream = container.add_stream("aac", 8000, layout="mono")
        for timestamp in timestamps_ms:
            frame = av.VideoFrame(32, 32, "yuv420p")
            frame.pts = timestamp
            frame.time_base = time_base
            container.mux(video_stream.encode(frame))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 2048), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        silence.pts = 0
        container.mux(
            [*video_stream.encode(), *audio_stream.encode(silence), *audio_stream.encode()]
        )
    with open_video_writer(output_path, source_path, False) as write_frame:
        for _ in timestamps_ms:
            write_frame(np.full((33, 48, 3), COLOUR))
    assert_close(list(isp.read_frames(output_path))[4].copy(), 255 * COLOUR, 2.6)
    with av.open(output_path) as container:
        seconds = np.array([frame.time for frame in container.decode(video=0)])
        assert_close(1000 * (seconds - seconds[0]), timestamps_ms, 1)
        assert len(container.streams.audio) == 1
