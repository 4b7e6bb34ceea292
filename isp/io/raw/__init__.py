"""Reading and writing RAW: camera files, DNG, general-purpose containers and dumps."""
