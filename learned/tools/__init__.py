"""Measuring, perturbing and importing models."""
