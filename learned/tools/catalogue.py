"""The precomputed table that `isp models` prints.

Tracing every architecture takes about 20 s, so `python -m benchmarks.catalogue` stores the
results, and a test compares them with the networks.
"""

import json
from pathlib import Path
from typing import Any

CATALOGUE_PATH = Path(__file__).with_name("catalogue.json")


def read_catalogue() -> dict[str, dict[str, Any]]:
    """Return each architecture's description, source and cost, by name.

    "parameters" and "macs_per_pixel" are those of the default size. "published" has the same
    fields for the published size, plus the source's "reported" parameter count; or it is None.
    """
    return dict(json.loads(CATALOGUE_PATH.read_bytes()))
