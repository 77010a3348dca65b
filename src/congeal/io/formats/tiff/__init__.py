"""TIFF in all its dialects: plain, ImageJ's, OME, tifffile's own, and those of slide scanners."""
