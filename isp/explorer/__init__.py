"""The stage explorer for notebooks."""

from typing import TYPE_CHECKING

from isp.cameras.registry import CameraLike
from isp.io.image_input import ImageLike
from isp.raw.raw import Raw
from isp.utils.extras import require_extra

if TYPE_CHECKING:
    from isp.explorer.widget import Explorer


def explore(source: "Raw | ImageLike", camera: CameraLike | None = None) -> "Explorer":
    """Create a notebook widget that edits a camera's stages and displays their outputs.

    Args:
        source: An sRGB image, a `Raw`, or the path of either.
        camera: The initial camera, which is copied. By default the RAW's camera, or "generic".

    Returns:
        The widget. Its `camera`, `shot` and `raw` attributes give the edited values.

    Raises:
        ModuleNotFoundError: If the "notebook" extra is not installed.
        ValueError: If `source` is a batch.
    """
    require_extra("notebook")
    from isp.explorer.state import ExplorerState
    from isp.explorer.widget import Explorer

    return Explorer(ExplorerState(source, camera))
