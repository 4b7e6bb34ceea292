"""Regenerate the catalogue that `isp models` prints: python -m benchmarks.catalogue"""

import json

from learned.registry import ARCHITECTURES
from learned.tools.catalogue import CATALOGUE_PATH
from learned.tools.complexity import cost_of


def measure_architecture(name):
    """Trace each size of the architecture `name`, and return its catalogue entry."""
    architecture = ARCHITECTURES[name]
    published = None
    if architecture.published:
        published = cost_of(name, size="published")._asdict()
        published["reported"] = architecture.parameters
    return {
        "description": architecture.description,
        "source": architecture.source or "this library",
        "follows": architecture.follows or None,
        **cost_of(name)._asdict(),
        "published": published,
    }


if __name__ == "__main__":
    catalogue = {name: measure_architecture(name) for name in ARCHITECTURES}
    CATALOGUE_PATH.write_text(json.dumps(catalogue, indent=2) + "\n", "utf-8")
