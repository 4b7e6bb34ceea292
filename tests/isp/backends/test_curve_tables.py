"""Batches of curves share their tables between calls."""

import torch

from isp.backends import curve_tables
from isp.stages import Gamma
from tests.helpers import assert_close


def test_tables_are_reused_extended_and_evicted(monkeypatch):
    monkeypatch.setattr(curve_tables, "MAX_TABLE_COUNT", 3)
    curve_tables._get_table_set_holder.cache_clear()
    ramp, tables = torch.arange(256) / 255, []
    for powers in ([2.0, 3.0, 2.0], [3.0, 2.0], [1.5, 3.0], [2.5, 2.0]):
        luts, indices, _ = curve_tables.fold_curves([Gamma(powers)], "inverse", 256)
        assert_close(luts[indices, 0], ramp ** torch.tensor(powers)[:, None], 1e-6)
        tables.append(luts)
    assert tables[1] is tables[0]
    assert [len(luts) for luts in tables] == [2, 2, 3, 2]
