"""A differentiable, invertible camera ISP: sRGB to sensor RAW, and back."""

import lazy_loader

# The names are listed in __init__.pyi. Each is imported on first use, so that
# a data loader never pays for codecs or plots.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
