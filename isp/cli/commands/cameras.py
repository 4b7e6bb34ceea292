"""`isp cameras`."""

from rich.console import Console
from rich.table import Table

import isp
from isp.cli.console import print_json
from isp.cli.options import JsonOption


def list_cameras(as_json: JsonOption = False) -> None:
    """List the shipped cameras."""
    descriptions = isp.camera_names()
    if as_json:
        print_json(descriptions)
        return
    table = Table("Camera", "Description", box=None)
    for name, description in descriptions.items():
        table.add_row(name, description)
    Console(markup=False).print(table)
