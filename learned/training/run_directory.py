"""The directory in which an unfinished training run stores what it needs to resume."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from isp.utils.filesystem import check_output_path
from isp.utils.run_directory import RunDirectory, find_changed_settings
from isp.utils.types import Json

FORMAT = "reverse-isp training"
VERSION = 1
MARKER_NAME = ".reverse-isp"  # Nothing is ever removed from a directory without this file.


class TrainingDirectory:
    """`NAME.training/`, for the model `NAME.safetensors`. It is removed when the run ends.

    Attributes:
        data_directory: Contains the prepared data, its index, and the two files below.
        best_model_path: The best model so far.
        checkpoint_path: The latest Lightning checkpoint.
    """

    def __init__(self, model_path: Path) -> None:
        self.path = model_path.with_suffix(".training")
        self.data_directory = self.path / "data"
        self.best_model_path = self.data_directory / "best.safetensors"
        self.checkpoint_path = self.data_directory / "last.ckpt"
        self._run = RunDirectory(self.path, "data/index.json", FORMAT, VERSION, MARKER_NAME)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other runs. On exit, remove the directory unless it has a run to resume."""
        check_output_path(self.path, overwrite=True)  # No input may be removed with it.
        with ExitStack() as stack:
            # Outside the `try`, so that the directory of another live run is never removed.
            stack.enter_context(self._run.acquire_lock())
            try:
                yield
            finally:
                stack.close()  # Windows cannot remove a lock file that is held.
                if not self._run.record_path.exists():
                    shutil.rmtree(self.path, ignore_errors=True)

    def prepare_index(
        self, settings: Json, prepare_data: Callable[[], Json], restart: bool
    ) -> Json:
        """Return the stored index of a run with `settings`, calling `prepare_data` if it has none.

        Of several processes, the first to arrive prepares the data and the others wait for it.

        Args:
            settings: The settings that a resumed run must repeat.
            prepare_data: Fills `data_directory` and returns the other fields of the index.
            restart: Discard a stored run with different settings, instead of raising ValueError.
        """
        self._run.create_directory()
        with FileLock(self.path / "prepare.lock"):
            if self._run.record_path.exists():
                index = self._run.read_record()
                if not restart:
                    remedy = "restart with overwrite=True (--overwrite in a command)"
                    self._run.check_settings(index["settings"], settings, remedy)
                if not find_changed_settings(index["settings"], settings):
                    return index
            self.clear_data()
            self.data_directory.mkdir()
            self._run.write_record({"settings": settings, **prepare_data()})
            return self._run.read_record()

    def clear_data(self) -> None:
        """Remove the index, the prepared data and the checkpoints."""
        # The index goes first, so that a partly removed run is never resumed.
        self._run.record_path.unlink(missing_ok=True)
        shutil.rmtree(self.data_directory, ignore_errors=True)
