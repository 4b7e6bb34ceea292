"""Shared cameras, which users never get a reference to.

Copying a camera costs more than converting a crop. So shipped cameras, parsed profiles,
snapshots and the copies that transforms hold are marked as shared: results refer to them until a
user asks for the camera (see `CameraState.make_editable`), and what is derived from them is cached.
`Camera.replace` keeps the mark, since its result shares tensors with the original.
"""

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

from isp.cameras.camera import Camera

_CACHES: WeakKeyDictionary[Camera, dict[Hashable, Any]] = WeakKeyDictionary()


def mark_shared(camera: Camera) -> Camera:
    """Mark a camera that no user holds as shared, and return it."""
    camera._is_shared = True
    return camera


def is_shared(camera: Camera) -> bool:
    """Return whether a camera must be copied before a user gets it."""
    return camera._is_shared


def freeze_camera(camera: Camera) -> Camera:
    """Return a shared copy without gradients, which later edits of `camera` do not affect."""
    return mark_shared(camera.copy().requires_grad_(False))


def get_camera_cache(camera: Camera) -> dict[Hashable, Any]:
    """Return a dict for values derived from `camera`. It persists only for a shared camera."""
    return _CACHES.setdefault(camera, {}) if camera._is_shared else {}
