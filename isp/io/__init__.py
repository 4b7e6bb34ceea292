"""Image, RAW and video files. Each module imports only the codecs that it needs."""
