"""Files that are read and written piece by piece, as `Series`: slides, vendors' formats and OME-Zarr."""
