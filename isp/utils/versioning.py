"""The "format" and "version" header of stored JSON."""

from typing import Any

from isp.utils.types import Json


def validate_header(document: Any, format_name: str, max_version: int) -> Json:
    """Return the fields of `document` other than "format" and "version".

    Raises:
        ValueError: If the format is not `format_name`, or the version is not from 1 to
            `max_version`.
    """
    if not isinstance(document, dict) or document.get("format") != format_name:
        raise ValueError(f'not a {format_name}: it lacks "format": "{format_name}"')
    version = document.get("version")
    if not isinstance(version, int) or version < 1:
        raise ValueError(f'"version" must be a whole number of at least 1, got {version!r}')
    if version > max_version:
        raise ValueError(
            f"this {format_name} has format version {version}, newer than the maximum supported "
            f"version {max_version}; upgrade reverse-isp"
        )
    return {key: value for key, value in document.items() if key not in ("format", "version")}
