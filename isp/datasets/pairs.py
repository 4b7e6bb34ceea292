"""RAW and sRGB pairs, and lazily loaded data sets of them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike, NDArray
from torch import Tensor

from isp.alignment import Alignment, Flow, align
from isp.cameras.registry import CameraLike
from isp.core.image import get_full_scale
from isp.io.extensions import get_raw_suffixes
from isp.io.image_input import ImageLike, as_array
from isp.io.raw.dump import DEFAULT_DTYPE, DumpLayout
from isp.io.raw.reader import read_raw
from isp.raw.raw import Raw
from isp.utils.filesystem import to_printable_name
from isp.utils.types import ProgressCallback, Size
from isp.utils.validation import format_error

Box = tuple[int, int, int, int]  # Top, left, height and width, in pixels.

MAX_THREAD_COUNT = 3  # Each thread holds one pair, which at 12 MP takes up to 400 MB to align.
MAX_CLIPPED_FRACTION = 0.99


@dataclass(frozen=True)
class Pair:
    """A RAW image and the camera's sRGB rendering of it, not yet aligned.

    Attributes:
        raw: A single RAW image.
        rgb: The rendering, in any form that `rgb2raw` accepts.
        name: The pair's name in reports.
        mask: (H, W) over the RAW image. False marks pixels that must not be fitted or scored.
        tiles: The (top, left, height, width) of each tile of an assembled frame, by name.

    Raises:
        TypeError: If `raw` is not a `Raw`.
        ValueError: If `raw` is a batch, or the shape of `mask` differs from `raw.size`.
    """

    raw: Raw
    rgb: ImageLike
    name: str = ""
    mask: Tensor | None = None
    tiles: Mapping[str, Box] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.raw, Raw):
            raise TypeError(
                f"Pair.raw must be a Raw, got {type(self.raw).__name__}; use isp.read_raw, or "
                "pass a (RAW, sRGB) tuple instead of a Pair"
            )
        if self.mask is not None:
            object.__setattr__(self, "mask", torch.from_numpy(np.asarray(self.mask) != 0))
        if self.raw.batch_shape:
            raise ValueError(
                f"a Pair holds one image, got raw.batch_shape={tuple(self.raw.batch_shape)}; "
                "pass zip(raws, images) for a batch"
            )
        if self.mask is not None and tuple(self.mask.shape) != self.raw.size:
            raise ValueError(
                f"mask must have the RAW's shape {self.raw.size}, got {tuple(self.mask.shape)}"
            )

    def compute_alignment(self, flow: Flow | None, *, allow_clipped: bool = False) -> Alignment:
        """Align the pair, and check that its images match.

        Args:
            flow: The optical flow estimator for `align`; None if the pair is already aligned.
            allow_clipped: Whether to accept an `rgb` that is clipped nearly everywhere, which
                cannot be fitted but can be scored.

        Returns:
            The result of `align`.

        Raises:
            ValueError: If `rgb` is clipped nearly everywhere and `allow_clipped` is False, or if
                `flow` is not None and the images do not match.
        """
        subsampled = as_array(self.rgb)[::4, ::4]
        is_clipped = (subsampled == 0) | (subsampled == get_full_scale(subsampled))
        if not allow_clipped and np.mean(is_clipped) > MAX_CLIPPED_FRACTION:
            raise ValueError("the sRGB image is clipped nearly everywhere")
        alignment = align(self.raw, self.rgb, flow=flow)
        # With flow=None the caller asserts the alignment, which overrides the confidence.
        if flow is not None and not alignment.matches:
            raise ValueError(
                f"the RAW and the sRGB do not match (confidence {alignment.confidence:.2f}); "
                "flow=None (--align none) assumes that they are aligned"
            )
        return alignment

    @property
    def white_balance(self) -> Tensor | None:
        """The as-shot gains (3,), or None if the RAW image has none."""
        gains = self.raw.camera_state.shot.white_balance
        if gains is None or (gains == 1).all():
            return None
        return gains


class SensorMetadata(NamedTuple):
    """The arguments of `read_raw`, which describe RAW counts that have no metadata."""

    pattern: str | None = None
    black: ArrayLike | None = None
    white: ArrayLike | None = None
    camera: CameraLike | None = None
    white_balance: ArrayLike | None = None
    xyz_to_camera: ArrayLike | None = None
    size: Size | None = None
    dtype: DTypeLike = DEFAULT_DTYPE
    offset: int = 0
    packing: str | None = None
    stride: int | None = None
    bare_only: bool = True

    @property
    def is_black_missing(self) -> bool:
        """Whether `white` is given, and neither `black` nor a camera's black level."""
        return self.black is None and self.camera is None and self.white is not None

    @property
    def raw_suffixes(self) -> frozenset[str]:
        """The suffixes of the files that are RAW, given these arguments."""
        has_sensor = self.pattern is not None or self.camera is not None
        return get_raw_suffixes(has_size=self.size is not None, has_sensor=has_sensor)

    def check_dump_layout(self) -> None:
        """Raise a ValueError if the arguments that describe a dump are invalid."""
        DumpLayout.from_arguments(self.size, self.dtype, self.offset, self.packing, self.stride)

    def with_defaults(self, defaults: "SensorMetadata") -> "SensorMetadata":
        """Return a copy in which each field that is None is taken from `defaults`."""
        overrides = {name: value for name, value in self._asdict().items() if value is not None}
        return defaults._replace(**overrides)

    def read(self, source: str | os.PathLike[str] | NDArray[Any] | Tensor) -> Raw:
        """Read a RAW image. A missing black level is read as 0, for a calibration to fit."""
        arguments = self._asdict()
        if self.is_black_missing and self.bare_only:
            arguments["black"] = 0
        return read_raw(source, **arguments)


class UnreadableTile(NamedTuple):
    """The error of one tile, which does not prevent the rest of its scene from loading."""

    name: str
    error: Exception


class Entry(NamedTuple):
    """A lazily loaded item. `load` returns one pair, or several for tiles that do not join."""

    name: str
    scene: str
    load: Callable[[], Sequence[Pair | UnreadableTile]]
    phone: str = ""


@dataclass(frozen=True)
class Pairs:
    """A data set of pairs, from `read_pairs`. Iteration reads them one at a time.

    Attributes:
        entries: The name, scene and loader of each item.
        layout: The name of the recognised layout.
        skipped: The reason why each unpaired file was skipped, by name.
        are_frames: False for patches with unknown sensor positions, which cannot determine lens
            shading.
        is_black_known: False for RAW counts that have neither metadata nor a given black level.
        test_split: The data set's official test split, if any, which `evaluate` uses instead.
    """

    entries: Sequence[Entry] = field(repr=False)
    layout: str
    skipped: Mapping[str, str] = field(default_factory=dict)
    are_frames: bool = True
    is_black_known: bool = True
    test_split: "Pairs | None" = field(default=None, repr=False)

    @property
    def names(self) -> list[str]:
        """The name of each entry."""
        return [entry.name for entry in self.entries]

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Pair]:
        for entry in self.entries:
            for pair in entry.load():
                if isinstance(pair, UnreadableTile):
                    raise pair.error
                yield pair

    def at_most(self, limit: int) -> Self:
        """Subsample the entries at even intervals, and those of `test_split` likewise.

        Args:
            limit: The maximum number of entries.

        Returns:
            A data set with at most `limit` entries.

        Raises:
            ValueError: If `limit` is less than 1.
        """
        if limit < 1:
            raise ValueError(f"limit must be at least 1, got {limit}")
        test_split = None if self.test_split is None else self.test_split.at_most(limit)
        return replace(self, entries=subsample_evenly(self.entries, limit), test_split=test_split)

    def split(self, fraction: float = 0.2, seed: int = 0) -> tuple[Self, Self]:
        """Split the data set randomly by scene.

        Args:
            fraction: The fraction of the scenes to hold out. Each split gets at least one scene.
            seed: Determines which scenes are held out.

        Returns:
            The training pairs and the held-out pairs.

        Raises:
            ValueError: If `fraction` is not in (0, 1), or there are fewer than 2 scenes.
        """
        scenes = [entry.scene for entry in self.entries]
        held_out_scenes = select_held_out_scenes(scenes, fraction, seed)
        training_entries = [entry for entry in self.entries if entry.scene not in held_out_scenes]
        held_out_entries = [entry for entry in self.entries if entry.scene in held_out_scenes]
        return (
            replace(self, entries=training_entries, test_split=None),
            replace(self, entries=held_out_entries, test_split=None),
        )

    def map[T](
        self,
        function: Callable[[Pair, str], T],
        step: str,
        progress: ProgressCallback | None = None,
    ) -> tuple[list[T], dict[str, str]]:
        """Apply `function` to each pair in a thread pool, with only a few pairs in memory at once.

        Args:
            function: Called as `function(pair, scene)`. An OSError or a ValueError, from it or
                from loading, skips the pair.
            step: The name that is passed to `progress`.
            progress: Called with `step`, the completed entry count and the total entry count.

        Returns:
            The results in order, and the reason why each other file was skipped.

        Raises:
            ValueError: If every pair was skipped.
        """

        def process_entry(entry: Entry) -> tuple[list[T], dict[str, str]]:
            try:
                pairs = entry.load()
            except (OSError, ValueError) as error:
                return [], {entry.name: _format_skip_reason(error, entry.name)}
            entry_results = []
            failures = {}
            for pair in pairs:
                try:
                    if isinstance(pair, UnreadableTile):
                        raise pair.error
                    decoded_pair = replace(pair, rgb=as_array(pair.rgb))
                    entry_results.append(function(decoded_pair, entry.scene))
                except (OSError, ValueError) as error:
                    failures[pair.name] = _format_skip_reason(error, pair.name)
            return entry_results, failures

        results = []
        skipped = dict(self.skipped)
        with ThreadPoolExecutor(min(torch.get_num_threads(), MAX_THREAD_COUNT)) as pool:
            outcomes = pool.map(process_entry, self.entries)
            for completed_count, (entry_results, failures) in enumerate(outcomes, 1):
                results += entry_results
                skipped |= failures
                if progress:
                    progress(step, completed_count, len(self))
        if not results:
            raise ValueError(f"no pair can be used{format_skipped_files(skipped)}")
        return results, skipped


def subsample_evenly[T](items: Sequence[T], limit: int) -> list[T]:
    """Return at most `limit` of the `items`, at even intervals."""
    indices = np.linspace(0, len(items) - 1, min(limit, len(items))).round().astype(int)
    return [items[index] for index in indices]


def select_held_out_scenes(names: Sequence[str], fraction: float, seed: int) -> set[str]:
    """Return a random `fraction` of the distinct scene `names`: at least one, and never all."""
    scenes = sorted(set(names))
    if not 0 < fraction < 1 or len(scenes) < 2:
        raise ValueError(
            f"cannot hold out a fraction of {fraction} of {len(scenes)} scene(s); the fraction "
            "must be in (0, 1), and at least 2 scenes are required"
        )
    held_out_count = min(max(round(fraction * len(scenes)), 1), len(scenes) - 1)
    # Ordering by a hash keeps a scene in its split when other scenes are added or removed.
    shuffled = sorted(scenes, key=lambda name: sha256(f"{seed} {name}".encode()).digest())
    return set(shuffled[:held_out_count])


def format_skipped_files(skipped: Mapping[str, str], max_count: int = 8) -> str:
    """Format the first `max_count` names and reasons of `skipped`, each after a newline."""
    lines = [f"\n  {name}: {reason}" for name, reason in list(skipped.items())[:max_count]]
    if len(skipped) > max_count:
        lines.append(f"\n  and {len(skipped) - max_count} more")
    return "".join(lines)


def _format_skip_reason(error: Exception, name: str) -> str:
    """Return the message of `error` without its leading path, since `name` is listed beside it."""
    return to_printable_name(format_error(error)).split(f"{name}: ", 1)[-1]
