"""`isp cameras`."""

import json

from tests.isp.cli.helpers import run_cli


def test_cameras_lists_built_in_cameras():
    assert {"generic", "upi", "random"} <= json.loads(run_cli("cameras", "--json").stdout).keys()
    assert "Brooks" in run_cli("cameras").stdout
