"""Synthesis of noisy and clean RAW from sRGB images: transforms, data sets and bulk export."""
