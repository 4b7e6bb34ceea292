"""Hooks through which a DataLoader collates `Raw`s and sends them between processes."""

import pickle
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any

from torch import Tensor

# torch documents this map as the way to extend `default_collate`, despite its private path.
from torch.utils.data._utils.collate import default_collate_fn_map

from isp.utils.types import Size

if TYPE_CHECKING:
    from isp.raw.raw import Raw


def register_loader_hooks(raw_type: type["Raw"]) -> None:
    """Register the hooks. They apply to `raw_type` alone, so other objects are not affected."""

    def collate_raws(raws: Sequence["Raw"], collate_fn_map: object = None) -> "Raw":
        return raw_type.stack(raws)

    ForkingPickler.register(raw_type, _reduce_raw)
    default_collate_fn_map[raw_type] = collate_raws


def _reduce_raw(raw: "Raw") -> tuple[Any, ...]:
    # Otherwise torch would give each small tensor of the metadata its own block of shared memory.
    metadata = pickle.dumps((raw.camera_state.camera, raw.camera_state.shot))
    return _rebuild_raw, (type(raw), raw.planes, raw.size, metadata)


def _rebuild_raw(raw_type: type["Raw"], planes: Tensor, size: Size, metadata: bytes) -> "Raw":
    return raw_type.from_parts(planes, size, *pickle.loads(metadata))
