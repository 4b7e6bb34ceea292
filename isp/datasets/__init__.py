"""Data sets of RAW and sRGB pairs, recognised by their directory layout."""

from isp.datasets.pairs import Pair, Pairs
from isp.datasets.registry import PairsLike, read_pairs

__all__ = ["Pair", "Pairs", "PairsLike", "read_pairs"]
