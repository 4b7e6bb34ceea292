"""Networks for `isp`: corrections to a calibrated camera, optical flow, and super-resolution."""

import lazy_loader

# The exports are listed in __init__.pyi. Each is imported on first use, so that `isp models` does
# not import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
