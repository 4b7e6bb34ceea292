"""One decoder for each family of image formats. Each returns the `Pages` of a file."""
