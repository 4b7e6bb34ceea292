"""Fitting a `Sensor` to RAW files that have no sRGB counterparts."""

from isp.sensor_fitting.pipeline import fit_sensor

__all__ = ["fit_sensor"]
