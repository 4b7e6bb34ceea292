"""Reading video files and directories of frames, one frame at a time."""

import os
import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from isp.io.extensions import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from isp.io.image_input import ImageLike, as_array
from isp.utils.extras import require_extra
from isp.utils.filesystem import filter_by_suffix, iterate_files, open_input
from isp.utils.types import Array, FilePath
from isp.utils.validation import check_image_size

type ClipLike = FilePath | Iterable[ImageLike]

# Code points of ITU-T H.273.
BT709 = 1
_UNSPECIFIED = 2
# Monitors display standard-definition video (BT.470 and SMPTE 170M or 240M) as they do BT.709.
_SD_PRIMARIES = (4, 5, 6, 7)
_SD_TRANSFERS = (4, 5)
_FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG.

_DURATION_TOLERANCE = 0.25  # Seconds by which a complete video may be shorter than it declares.
# Players assume BT.709 for an untagged video that exceeds either size.
_MAX_SD_HEIGHT = 576
_MAX_SD_WIDTH = 1279
_UNKNOWN_RIFF_SIZE = 0xFFFFFFFF  # Of an AVI that was written to a pipe.


def is_video(path: Path) -> bool:
    """Return whether `path` has a video suffix and is not a directory."""
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def list_numbered_files(directory: Path, suffixes: Iterable[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Return the files directly in `directory` with `suffixes`, in natural order: 2 before 10."""
    files = iterate_files(directory, skip=lambda _: True)
    matching_files = [file for file in files if file.suffix.lower() in suffixes]
    return sorted(matching_files, key=_get_natural_sort_key)


def find_clips(source: Path) -> list[Path]:
    """Return the videos and frame directories at any depth in `source`; a file returns itself."""
    if not source.is_dir():
        source.stat()  # Raises FileNotFoundError with the path.
        return [source]
    files = list(filter_by_suffix(iterate_files(source), IMAGE_SUFFIXES | VIDEO_SUFFIXES))
    videos = [file for file in files if is_video(file)]
    # An image with a video's stem is its thumbnail, and a directory's only image is a cover.
    video_stems = {video.with_suffix("") for video in videos}
    frame_counts = Counter(file.parent for file in files if file.with_suffix("") not in video_stems)
    frame_directories = [directory for directory, count in frame_counts.items() if count > 1]
    return sorted(videos + frame_directories) or sorted(frame_counts)


def read_frames(clip: ClipLike) -> Iterator[ImageLike]:
    """Iterate over the frames of a clip, decoding one at a time.

    Args:
        clip: A video file, an image file with several pages or frames, a directory of numbered
            frames, or an iterable of images.

    Returns:
        An iterator. Frames from files are upright sRGB arrays (H, W, 3): uint8, or uint16 if they
        have more than 8 bits. The images of an iterable are returned unchanged.

    Raises:
        FileNotFoundError: If `clip` is a path that does not exist.
        ValueError: If `clip` is a single image or a directory without frames; or, during
            iteration, if the video is corrupt, truncated or HDR.
    """
    if isinstance(clip, np.ndarray | Tensor) and clip.ndim < 4:
        raise ValueError(f"clip must have a time axis, got one image of shape {clip.shape}")
    if not isinstance(clip, str | os.PathLike):
        return iter(clip)
    path = Path(clip)
    if not path.is_dir():
        path.stat()  # Raises FileNotFoundError now, and not at the first frame.
        if path.suffix.lower() not in IMAGE_SUFFIXES:
            return _decode_frames(path)
        from isp.io.image_reader import decode_pages

        return (as_array(np.ascontiguousarray(page)) for page in decode_pages(path))
    all_files = iterate_files(path, skip=lambda _: True)
    files = sorted(filter_by_suffix(all_files, IMAGE_SUFFIXES), key=_get_natural_sort_key)
    if not files:
        raise ValueError(f"found no frames in {clip}")
    return map(as_array, files)


def count_frames(clip: Path) -> int:
    """Return the frame count that a clip declares, for a progress bar; 0 if it declares none."""
    if clip.is_dir():
        return len(list_numbered_files(clip))
    if clip.suffix.lower() in IMAGE_SUFFIXES:
        from isp.io.image_reader import count_pages

        return count_pages(clip)
    with open_video_stream(clip) as stream:
        return int(stream.frames)


@contextmanager
def open_video_stream(path: Path) -> Iterator[Any]:
    """Yield the first PyAV video stream of a file."""
    require_extra("video")
    import av

    # With a file object and no allowed protocol, a playlist cannot open other files or URLs.
    with open_input(path) as file:
        try:
            with av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
                if not container.streams.video:
                    raise ValueError("the file has no video stream")
                if container.streams.video[0].codec_context is None:
                    raise ValueError("the video's codec is not supported: FFmpeg has no decoder")
                yield container.streams.video[0]
        except av.FFmpegError as error:
            raise ValueError(f"the video is damaged or truncated: {error.strerror}") from error


def _get_natural_sort_key(path: Path) -> list[Any]:
    tokens = re.split(r"(\d+)", path.name)  # The tokens at odd indices are the numbers.
    return [int(token) if index % 2 else token.casefold() for index, token in enumerate(tokens)]


def _decode_frames(path: Path) -> Iterator[ImageLike]:
    with open_video_stream(path) as stream:
        check_image_size(stream.codec_context.height, stream.codec_context.width)
        stream.codec_context.options = {"err_detect": "explode"}
        container = stream.container
        packet_count = 0
        frame_count = 0
        end_time = 0.0
        for packet in container.demux():
            if packet.pts is not None:
                end_time = max(end_time, (packet.pts + (packet.duration or 0)) * packet.time_base)
            if packet.stream is stream:
                packet_count += packet.size > 0
                for frame in packet.decode():
                    frame_count += 1
                    yield _apply_display_matrix(_convert_to_srgb(frame), frame)
        # Matroska declares a duration, in microseconds; other containers declare a frame count.
        is_matroska = "matroska" in container.format.name
        duration = (container.duration or 0) / 1e6 if is_matroska else 0
        lacks_frames = packet_count < stream.frames
        if lacks_frames and container.format.name == "avi":
            # AVI counts the ticks of its clock, and a tick without a new frame has no packet.
            lacks_frames = _is_riff_truncated(path)
        if not frame_count or lacks_frames or end_time < duration - _DURATION_TOLERANCE:
            raise ValueError(f"the video is truncated: it ends after {frame_count} frames")


def _is_riff_truncated(path: Path) -> bool:
    """Return whether a file ends inside one of its RIFF chunks; a large AVI has several."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        while len(header := file.read(8)) == 8:
            name, size = struct.unpack("<4sI", header)
            if name != b"RIFF" or size == _UNKNOWN_RIFF_SIZE:
                break
            if file.tell() + size > file_size:
                return True
            file.seek(size + size % 2, os.SEEK_CUR)
    return False


def _convert_to_srgb(frame: Any) -> Array:
    """Return a frame as sRGB (H, W, 3): uint8, or uint16 if it has more than 8 bits."""
    from isp.io.colour_tags import ColourTags, convert_to_srgb

    primaries = BT709 if frame.color_primaries in _SD_PRIMARIES else frame.color_primaries
    transfer = BT709 if frame.color_trc in _SD_TRANSFERS else frame.color_trc
    return convert_to_srgb(_convert_to_rgb(frame), ColourTags(code_points=(primaries, transfer)))


def _convert_to_rgb(frame: Any) -> Array:
    """Apply the colour matrix and the range of a frame."""
    from av.video.reformatter import Interpolation

    is_high_definition = frame.height > _MAX_SD_HEIGHT or frame.width > _MAX_SD_WIDTH
    if frame.colorspace == _UNSPECIFIED and is_high_definition:
        frame.colorspace = BT709
    # Without these flags, FFmpeg darkens 4:2:0 video.
    flags = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    if max(component.bits for component in frame.format.components) <= 8:
        return np.asarray(frame.to_ndarray(format="rgb24", interpolation=flags))
    pixels = frame.to_ndarray(format="rgb48le", interpolation=flags)
    gain = np.float32(65535 / _get_converted_white_level(frame))
    return np.asarray((pixels * gain + 0.5).clip(0, 65535).astype(np.uint16))


def _get_converted_white_level(frame: Any) -> int:
    """Return the value to which FFmpeg maps white when it converts a deep frame to 16-bit RGB."""
    components = frame.format.components
    if frame.format.is_rgb:
        return 65535
    is_grey = len(components) <= 2
    if is_grey or frame.color_range == _FULL_RANGE:  # The codes are shifted, not scaled.
        return 65536 - (1 << max(16 - int(components[0].bits), 0))
    return 255 * 256


def _apply_display_matrix(pixels: Array, frame: Any) -> Array:
    """Apply the rotation and flips of a frame's display matrix to `pixels` (H, W, 3)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    # The matrix maps (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5]
    is_transposed = abs(b) > abs(a)
    if is_transposed:
        pixels = pixels.swapaxes(0, 1)
    x_scale, y_scale = (c, b) if is_transposed else (a, d)
    if y_scale < 0:
        pixels = pixels[::-1]
    if x_scale < 0:
        pixels = pixels[:, ::-1]
    return pixels
