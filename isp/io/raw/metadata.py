"""The camera and shot that every saved RAW file stores, as versioned JSON."""

import json

from isp.cameras.camera import Camera
from isp.cameras.serialization import deserialise_camera, serialise_camera, serialise_settings
from isp.core.shot import Shot
from isp.raw.raw import Raw
from isp.utils.versioning import validate_header

FORMAT = "reverse-isp RAW record"
VERSION = 1


def encode_metadata(raw: Raw) -> str:
    """Return the camera and shot of `raw` as ASCII JSON."""
    document = {
        "format": FORMAT,
        "version": VERSION,
        "camera": serialise_camera(raw.camera_state.camera),
        "shot": serialise_settings(raw.camera_state.shot),
    }
    return json.dumps(document, separators=(",", ":"), allow_nan=False)


def decode_metadata(text: str | bytes) -> tuple[Camera, Shot]:
    """Return the camera and shot from the output of `encode_metadata`.

    Raises:
        ValueError: If `text` is not a valid record of a single image.
    """
    try:
        fields = validate_header(json.loads(text), FORMAT, VERSION)
        camera, shot = deserialise_camera(fields["camera"]), Shot(**fields["shot"])
    except KeyError as error:
        raise ValueError(f"the {FORMAT} lacks the field {error}") from error
    except (TypeError, AttributeError, OverflowError, RuntimeError) as error:
        raise ValueError(f"the {FORMAT} is invalid: {error}") from error
    if batch_shape := camera.batch_shape or shot.batch_shape:
        raise ValueError(f"the {FORMAT} must describe one image, got the batch shape {batch_shape}")
    return camera, shot
