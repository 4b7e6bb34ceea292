"""PNG encoding of figures."""

import base64
from io import BytesIO

from matplotlib.figure import Figure


def as_png(figure: Figure) -> bytes:
    """Return the bytes of `figure` as a PNG file."""
    buffer = BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def to_data_url(png: bytes) -> str:
    """Return `png` as a URL that embeds it in an HTML page."""
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
