"""Stitching: the places of overlapping tiles in one mosaic."""
