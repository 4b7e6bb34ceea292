"""The conversions between sRGB and RAW, and resizing."""
