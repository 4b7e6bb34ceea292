"""The `Raw` class, and its metadata as tensors."""
