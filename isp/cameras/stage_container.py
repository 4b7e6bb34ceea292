"""The base class of `Camera`: indexing, slicing and editing an ordered set of named stages."""

from collections.abc import Iterator, Mapping
from typing import Self, cast, overload

from torch import nn

from isp.stages import Stage
from isp.stages.base import copy_shallow
from isp.utils.validation import check_choice


class StageContainer(nn.Module):
    """A module whose children are stages, indexed by name, by position or by a slice of either.

    Attributes:
        upstream: In a slice, the stages that precede it. Their gains determine the level at which
            the sensor saturates.
    """

    def __init__(self) -> None:
        super().__init__()
        self.upstream: tuple[Stage, ...] = ()

    @property
    def stages(self) -> Mapping[str, Stage]:
        """The stages by name, ordered from the sensor to sRGB."""
        return cast("Mapping[str, Stage]", self._modules)

    def insert(self, name: str, stage: Stage, *, before: str | None = None) -> None:
        """Add a stage in place.

        Args:
            name: An identifier that is not yet an attribute of the camera.
            stage: The new stage.
            before: The name of the stage that will follow it; None appends it at the sRGB end.

        Raises:
            TypeError: If `stage` is not an `isp.Stage`.
            ValueError: If `name` is invalid or in use, or `before` is not a stage name.
        """
        _check_stage_type(name, stage)
        if not name.isidentifier() or hasattr(self, name):
            raise ValueError(
                f"invalid stage name {name!r}: it is already in use, or is not an identifier"
            )
        following_names = [] if before is None else list(self.stages)[self._get_index(before) :]
        self._modules[name] = stage
        for following_name in following_names:
            self._modules[following_name] = self._modules.pop(following_name)

    def __iter__(self) -> Iterator[Stage]:
        return iter(self.stages.values())

    def __len__(self) -> int:
        return len(self.stages)

    def __contains__(self, name: object) -> bool:
        return name in self.stages

    @overload
    def __getitem__(self, key: str | int) -> Stage: ...
    @overload
    def __getitem__(self, key: slice) -> Self: ...
    def __getitem__(self, key: str | int | slice) -> Stage | Self:
        if not isinstance(key, slice):
            return list(self)[self._get_index(key)]
        if key.step is not None:
            raise ValueError(f"a slice of a camera cannot have a step, got step={key.step!r}")
        start = 0 if key.start is None else self._get_index(key.start)
        stop = None if key.stop is None else self._get_index(key.stop)
        sliced = copy_shallow(self)
        sliced._modules = dict(list(self._modules.items())[start:stop])
        sliced.upstream = (*self.upstream, *list(self)[:start])
        return sliced

    def __setitem__(self, name: str, stage: Stage) -> None:
        check_choice("stage", name, self.stages)
        _check_stage_type(name, stage)
        self._modules[name] = stage

    def __delitem__(self, name: str) -> None:
        check_choice("stage", name, self.stages)
        del self._modules[name]

    def _get_index(self, key: str | int) -> int:
        if isinstance(key, int):
            return key
        check_choice("stage", key, self.stages)
        return list(self.stages).index(key)


def _check_stage_type(name: str, stage: object) -> None:
    if not isinstance(stage, Stage):
        raise TypeError(f"stage {name!r} must be an isp.Stage, got {type(stage).__name__}")
