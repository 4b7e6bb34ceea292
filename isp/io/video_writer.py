"""Writing a clip one frame at a time: as a video, or as a directory of numbered files."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from isp.core.image import as_float, quantise_pixels
from isp.io.extensions import IMAGE_SUFFIXES, RAW_SUFFIXES, VIDEO_OUTPUT_SUFFIXES
from isp.io.image_input import as_array, as_pixels
from isp.io.image_writer import write_image
from isp.io.video_reader import BT709, list_numbered_files, open_video_stream
from isp.raw.raw import Raw
from isp.utils.extras import require_extra
from isp.utils.filesystem import check_output_path, write_atomically
from isp.utils.validation import check_choice

DEFAULT_FRAME_RATE = Fraction(25)

_COMMON_AUDIO_CODECS = {"aac", "ac3", "eac3", "alac", "mp3", "mp2"}
_AUDIO_CODECS = {  # Matroska supports every codec.
    ".mp4": _COMMON_AUDIO_CODECS | {"opus", "flac"},
    ".mov": _COMMON_AUDIO_CODECS | {"pcm_u8", "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be"},
}
_FRAME_FILE_NAME = re.compile(r"\d{8}\.(png|dng)")

type FrameWriter = Callable[[Any], None]


@contextmanager
def open_frame_writer(output_directory: Path, overwrite: bool) -> Iterator[FrameWriter]:
    """Yield a function that writes an image as the next PNG file, or a `Raw` as the next DNG.

    The files appear only when the block succeeds.

    Args:
        output_directory: Created if it is missing.
        overwrite: Whether to replace the frames of an earlier call. Other files are never replaced.
    """
    existing_files = list_numbered_files(output_directory, IMAGE_SUFFIXES | RAW_SUFFIXES)
    if not all(_FRAME_FILE_NAME.fullmatch(file.name) for file in existing_files):
        raise FileExistsError(
            f"{output_directory} contains other images; specify a new or empty directory"
        )
    for file in existing_files:
        check_output_path(file, overwrite)
    output_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=output_directory) as staging_directory:
        stems = (Path(staging_directory, f"{index:08d}") for index in count())

        def write_frame(frame: Any) -> None:
            if isinstance(frame, Raw):
                frame.save(f"{next(stems)}.dng")
            else:
                write_image(f"{next(stems)}.png", frame)

        yield write_frame
        for file in existing_files:
            file.unlink()
        for file in list(Path(staging_directory).iterdir()):
            file.replace(output_directory / file.name)


@contextmanager
def open_video_writer(
    output_path: Path, source: Path | None, overwrite: bool
) -> Iterator[FrameWriter]:
    """Yield a function that appends an image to an H.264 video.

    The file appears only when the block succeeds.

    Args:
        output_path: A .mp4, .mov or .mkv file.
        source: A video from which to copy the audio, timestamps and sample aspect ratio.
        overwrite: Whether to replace an existing file.
    """
    require_extra("video")
    import av

    suffix = output_path.suffix.lower()
    check_choice("video format", suffix, VIDEO_OUTPUT_SUFFIXES)
    with (
        write_atomically(output_path, overwrite) as file,
        av.open(file, "w", VIDEO_OUTPUT_SUFFIXES[suffix]) as container,
    ):
        frame_rate, time_base, timestamps = _read_timing(source)
        stream: Any = container.add_stream("libx264", frame_rate, {"crf": "14"})
        codec = stream.codec_context
        codec.colorspace = BT709
        codec.time_base = time_base
        audio_streams: dict[int, Any] = {}
        if source:
            with open_video_stream(source) as source_stream:
                codec.sample_aspect_ratio = _read_upright_aspect_ratio(source_stream)
                audio_streams = _add_audio_streams(container, source_stream.container, suffix)

        def write_frame(image: Any) -> None:
            pixels = as_array(quantise_pixels(as_float(as_pixels(image)), torch.uint8))
            if not codec.is_open:
                codec.height, codec.width = pixels.shape[:2]
                has_odd_size = codec.height % 2 or codec.width % 2
                codec.pix_fmt = "yuv444p" if has_odd_size else "yuv420p"
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
                format=codec.pix_fmt, dst_colorspace="ITU709", dst_color_range="MPEG"
            )
            frame.pts = next(timestamps)
            frame.time_base = time_base
            container.mux(stream.encode(frame))

        yield write_frame
        container.mux(stream.encode())
        if source and audio_streams:
            _copy_audio_packets(source, container, audio_streams)


def _read_timing(source: Path | None) -> tuple[Fraction, Fraction, Iterator[int]]:
    """Return the mean frame rate, the time base and each frame's timestamp.

    The timestamps are copied because phones record at a variable frame rate.
    """
    if source is None:
        return DEFAULT_FRAME_RATE, 1 / DEFAULT_FRAME_RATE, count()
    with open_video_stream(source) as stream:
        frame_rate = stream.average_rate or DEFAULT_FRAME_RATE
        packets = stream.container.demux(stream)
        timestamps = [packet.pts for packet in packets if packet.size and not packet.is_discard]
        if None in timestamps:
            return frame_rate, 1 / frame_rate, count()
        return frame_rate, stream.time_base, iter(sorted(timestamps))


def _read_upright_aspect_ratio(stream: Any) -> Fraction:
    """Return the sample aspect ratio of a video stream after its rotation is applied."""
    aspect_ratio = Fraction(stream.sample_aspect_ratio or 1)
    first_frame = next(stream.container.decode(stream), None)
    is_transposed = first_frame is not None and round(first_frame.rotation / 90) % 2 == 1
    return 1 / aspect_ratio if is_transposed else aspect_ratio


def _add_audio_streams(container: Any, source_container: Any, suffix: str) -> dict[int, Any]:
    """Add a stream to `container` for each source audio stream; return them by source index."""
    source_streams = source_container.streams.audio
    codecs = {stream.codec_context.codec.canonical_name for stream in source_streams}
    if unsupported_codecs := codecs - _AUDIO_CODECS.get(suffix, codecs):
        raise ValueError(
            f"{suffix} does not support the audio codec {min(unsupported_codecs)}; write .mkv"
        )
    return {stream.index: container.add_stream_from_template(stream) for stream in source_streams}


def _copy_audio_packets(source: Path, container: Any, audio_streams: dict[int, Any]) -> None:
    with open_video_stream(source) as source_stream:
        source_container = source_stream.container
        for packet in source_container.demux(source_container.streams.audio):
            if packet.dts is not None:
                packet.stream = audio_streams[packet.stream.index]
                container.mux(packet)
