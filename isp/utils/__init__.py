"""General utilities, independent of the camera model."""
