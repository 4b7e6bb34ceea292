"""Statistics that distinguish synthetic RAW from real RAW. See `isp.compare_raw_statistics`."""
