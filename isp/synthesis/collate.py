"""Samples that are views of a batch, so that collating them again copies nothing."""

from collections.abc import Sequence
from operator import is_
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

# torch documents these as the way to extend `default_collate`, despite their private path.
from torch.utils.data._utils.collate import collate, default_collate_fn_map

type Sample = dict[str, Tensor]


class BatchItem(dict[str, Tensor]):
    """One sample of a batch. A copy or a pickle of it is a plain dict."""

    __slots__ = ("batch", "batch_views")
    batch: Sample
    batch_views: list[tuple[Tensor, ...]]  # The initial values of each item of the batch.

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def split_batch(batch: Sample) -> list[Sample]:
    """Return the samples along the first axis of `batch`, which `default_collate` recognises."""
    batch_views = list(zip(*(values.unbind() for values in batch.values()), strict=True))
    items: list[Sample] = []
    for views in batch_views:
        item = BatchItem(zip(batch, views, strict=True))
        item.batch, item.batch_views = batch, batch_views
        items.append(item)
    return items


def _collate_items(items: Sequence[BatchItem], *, collate_fn_map: Any = None) -> Any:
    """Return the items' batch, unless a caller has selected, reordered or changed them."""
    batch, batch_views = items[0].batch, items[0].batch_views
    keys = list(batch)
    is_unchanged = len(items) == len(batch_views) and all(
        list(item) == keys and all(map(is_, item.values(), views))
        for item, views in zip(items, batch_views, strict=True)
    )
    if is_unchanged:
        return dict(batch) if get_worker_info() is None else _pack_metadata(batch)
    return collate([dict(item) for item in items], collate_fn_map=collate_fn_map)


def _pack_metadata(batch: Sample) -> Sample:
    """Put the small tensors in one storage, since a worker sends a file descriptor for each."""
    names = [
        name
        for name, values in batch.items()
        if values.dtype == torch.float32 and not values.is_shared()
    ]
    if not names:
        return dict(batch)
    packed = torch.cat([batch[name].flatten() for name in names])
    parts = packed.split([batch[name].numel() for name in names])
    return batch | {
        name: part.view_as(batch[name]) for name, part in zip(names, parts, strict=True)
    }


default_collate_fn_map[BatchItem] = _collate_items
