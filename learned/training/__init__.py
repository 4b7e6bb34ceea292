"""Training of camera models and upscalers. Lightning is imported only when a run starts."""

from learned.training.runner import Training, train

__all__ = ["Training", "train"]
