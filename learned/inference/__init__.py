"""Padding, tiling and self-ensembling, for any network."""
