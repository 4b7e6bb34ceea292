"""The output directory of a resumable job: `synthesize`, `train` or `contest`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from isp.utils.filesystem import open_input, write_atomically
from isp.utils.types import Json
from isp.utils.versioning import validate_header

LOCK_NAME = ".lock"
LOCK_TIMEOUT_SECONDS = 3
_OWNERSHIP_REMEDY = "use a new or an empty output directory"


@dataclass(frozen=True)
class RunDirectory:
    """A directory that one run at a time writes to, with a versioned JSON record of its settings.

    Attributes:
        path: The directory.
        record_name: The path of the record, relative to the directory.
        format_name: The record's "format" field.
        version: The "version" field that is written, and the newest that is read.
        marker_name: For a directory that is removed as a whole: a file that is created before any
            other, and identifies the directory until it has a record.
    """

    path: Path
    record_name: str
    format_name: str
    version: int
    marker_name: str | None = None

    @property
    def record_path(self) -> Path:
        """The path of the record."""
        return self.path / self.record_name

    def check_ownership(self) -> None:
        """Check that the directory is missing, is empty, or belongs to a run of this format.

        Hidden files count only if there is a `marker_name`, since they are otherwise never removed.

        Raises:
            FileExistsError: If it has files but no record or marker, or a record in another format.
            ValueError: If the version of the record is not supported.
        """
        # In this order, since another process of the run writes the marker before any other file.
        has_files = any(self.path.glob("*" if self.marker_name else "[!.]*"))
        if has_files and not (self.path / (self.marker_name or self.record_name)).exists():
            raise FileExistsError(f"{self.path} contains other files; {_OWNERSHIP_REMEDY}")
        try:
            document = json.loads(self.record_path.read_bytes())
        except FileNotFoundError:
            return
        except (ValueError, IsADirectoryError):
            document = None
        if not isinstance(document, dict) or document.get("format") != self.format_name:
            raise FileExistsError(
                f"{self.path} contains other files: {self.record_name} lacks "
                f'"format": "{self.format_name}"; {_OWNERSHIP_REMEDY}'
            )
        try:
            validate_header(document, self.format_name, self.version)
        except ValueError as error:
            raise ValueError(f"{self.record_path}: {error}") from None

    def create_directory(self) -> None:
        """Create the directory and its marker, after `check_ownership`."""
        self.check_ownership()
        self.path.mkdir(parents=True, exist_ok=True)
        if self.marker_name:
            (self.path / self.marker_name).touch()

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Call `create_directory`, and lock it until the block or the process ends.

        Raises:
            FileExistsError: If the directory belongs to something else.
            ValueError: If another run holds the lock.
        """
        self.create_directory()
        try:
            lock = FileLock(self.path / LOCK_NAME).acquire(timeout=LOCK_TIMEOUT_SECONDS)
        except Timeout:
            raise ValueError(f"another run is writing to {self.path}") from None
        with lock:
            yield

    def read_record(self, name: str | None = None) -> Json:
        """Return the fields of the record, or of another file `name` in the same format."""
        with open_input(self.path / (name or self.record_name)) as file:
            return validate_header(json.load(file), self.format_name, self.version)

    def write_record(self, fields: Json, name: str | None = None) -> None:
        """Atomically replace the record, or another file `name` in the same format."""
        document = {"format": self.format_name, "version": self.version, **fields}
        with write_atomically(self.path / (name or self.record_name), overwrite=True) as file:
            file.write(f"{json.dumps(document, indent=2)}\n".encode())

    def check_settings(
        self, stored: Json, requested: Json, remedy: str = "use another output directory"
    ) -> None:
        """Raise a ValueError that gives both values of each setting that differs."""
        differences = [
            f"{name}={_abbreviate_json(stored.get(name))}, got "
            f"{name}={_abbreviate_json(requested[name])}"
            for name in find_changed_settings(stored, requested)
        ]
        if differences:
            raise ValueError(
                f"cannot resume in {self.path}: {self.record_name} has {'; '.join(differences)}. "
                f"Repeat the stored settings, or {remedy}"
            )


def find_changed_settings(stored: Json, requested: Json) -> list[str]:
    """Return the names of the `requested` settings whose JSON form differs from `stored`."""
    serialised = json.loads(json.dumps(requested))
    return [name for name, value in serialised.items() if stored.get(name) != value]


def _abbreviate_json(value: object, max_length: int = 60) -> str:
    text = json.dumps(value)
    return text if len(text) <= max_length else f"{text[:max_length]}..."
