"""Numba kernels. They know the forms of a plan, and no camera formula."""
